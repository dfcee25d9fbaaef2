"""This process's report, `<pid>.json`, which is whole whenever the process is killed."""

from __future__ import annotations

import json
import os
import threading
from typing import Any, Callable

from .patching import faults, patches, shielded
from .real_time import monotonic, time

# The version of what batchfit and the hook tell each other: `Report` in src/protocol/recording.rs.
PROTOCOL = 1
_WRITE_EVERY_SECONDS = 0.25


class Report:
    """Holds the fields, and asks `collectors` to refresh theirs before each write."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.collectors: list[Callable[[], None]] = []
        self.clear()

    def clear(self) -> None:
        """Forget every figure, as a forked child must."""
        self.fields: dict[str, Any] = {}
        self._cards: dict[int, dict[str, Any]] = {}
        self._written_at = float("-inf")
        self._lock = threading.RLock()

    def card(self, index: int) -> dict[str, Any]:
        """The row of the card with this CUDA ordinal."""
        unknown = ("uuid", "tensor_peak_bytes", "reserved_peak_bytes", "own_limit_bytes")
        return self._cards.setdefault(index, {"index": index, **dict.fromkeys(unknown)})

    def card_peaks(self, index: int, tensor_bytes: int | None, reserved_bytes: int | None) -> None:
        """Record a card's peaks. They never fall, though a script may reset its counters."""
        card = self.card(index)
        peaks = {"tensor_peak_bytes": tensor_bytes, "reserved_peak_bytes": reserved_bytes}
        for key, value in peaks.items():
            if value is not None:
                card[key] = max(int(value), card[key] or 0)

    def note_activity(self) -> None:
        """Some work has just finished. Its time tells a slow job from one that has hung."""
        now = time()
        pause = now - self.fields.get("active_at", now)
        self.fields["active_at"] = now
        self.fields["longest_pause_seconds"] = max(
            pause, self.fields.get("longest_pause_seconds", 0.0)
        )

    def show_activity(self) -> None:
        """For long work of the hook's own."""
        self.note_activity()
        self.write_if_due()

    def write_if_due(self) -> None:
        if monotonic() - self._written_at >= _WRITE_EVERY_SECONDS:
            self.write()

    def write(self) -> None:
        """Replace the file, if there is anything to say."""
        with self._lock:
            for collect in self.collectors:
                shielded(collect)
            if self.fields or self._cards or faults:
                shielded(self._replace_file)
            self._written_at = monotonic()

    def _replace_file(self) -> None:
        rank = os.environ.get("RANK", "")
        document = {
            "protocol": PROTOCOL,
            "pid": os.getpid(),
            "faults": faults,
            "patches": patches,
            "rank": int(rank) if rank.isdecimal() else None,
            "cards": [self._cards[index] for index in sorted(self._cards)],
            **self.fields,
        }
        stem = os.path.join(self._folder, str(os.getpid()))
        with open(stem + ".tmp", "w", encoding="utf-8", errors="replace") as file:
            file.write(json.dumps(document, ensure_ascii=False))
        os.replace(stem + ".tmp", stem + ".json")
