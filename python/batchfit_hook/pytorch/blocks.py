"""The blocks that a job asked of a card's pool, in order: `Blocks` in src/protocol/recording.rs."""

from __future__ import annotations

import contextlib
import gc
from typing import Any

# Reading so many takes about a second.
_MOST_BLOCKS = 160_000
# PyTorch records a block as it is made, given back and freed. The rest is for its segments.
_MOST_EVENTS = 4 * _MOST_BLOCKS


def record(cuda: Any) -> None:
    # Before PyTorch 2.1, or with another allocator, the search does without.
    with contextlib.suppress(AttributeError, TypeError, RuntimeError):
        cuda.memory._record_memory_history(context=None, stacks="python", max_entries=_MOST_EVENTS)


def read(cuda: Any, index: int) -> dict[str, list[int]] | None:
    """`None` unless the record is whole, and of a pool with fixed segments."""
    was_collecting = gc.isenabled()
    # Each event becomes a dictionary, and collections would take longer than making them.
    gc.disable()
    try:
        stats = cuda.memory_stats_as_nested_dict(index)
        count = stats["allocation"]["all"]["allocated"]
        events = cuda.memory._snapshot()["device_traces"][index] if count <= _MOST_BLOCKS else []
        return _listed(events, count, was_squeezed=stats["num_alloc_retries"] > 0)
    except (AttributeError, LookupError, RuntimeError):
        return None
    finally:
        if was_collecting:
            gc.enable()


def _listed(
    events: list[dict[str, Any]], count: int, was_squeezed: bool
) -> dict[str, list[int]] | None:
    sizes: list[int] = []
    streams: list[int] = []
    freed_at: list[int] = []
    emptied_at: set[int] = set()
    live: dict[int, int] = {}
    for event in events:
        action = event["action"]
        if action == "alloc":
            live[event["addr"]] = len(sizes)
            sizes.append(event["size"])
            streams.append(event["stream"])
            freed_at.append(count)
        elif action == "free_completed" and event["addr"] in live:
            freed_at[live.pop(event["addr"])] = len(sizes)
        elif action == "segment_free" and not was_squeezed:
            emptied_at.add(len(sizes))
        elif action == "segment_map":
            return None
    listed = {"bytes": sizes, "streams": streams, "freed_at": freed_at}
    return {**listed, "emptied_at": sorted(emptied_at)} if len(sizes) == count else None
