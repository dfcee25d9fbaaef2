"""PyTorch on cards: the allocator's cap and its counters.

Asking about a card's memory creates a context on it, so only cards that have one are touched.
"""

from __future__ import annotations

import os
import re
from typing import Any, Callable

from .. import driver
from ..imports import when_imported
from ..patching import Args, Kwargs, Leave, after, argument, around, shielded
from ..session import Session
from ..settings import world_size
from . import blocks


class _Cards:
    def __init__(self, session: Session, torch: Any) -> None:
        self._session = session
        self._torch = torch
        self._cuda = torch.cuda
        self._set_fraction = torch.cuda.set_per_process_memory_fraction
        self._used: list[int] = []
        self._own_fractions: dict[int, float] = {}
        self._capped_at_step = -1
        self._taken_peak: int | None = None

    def discover(self) -> None:
        """Cap each card that the script has begun to use."""
        if self._cuda.is_initialized():
            for index in range(self._cuda.device_count()):
                if index not in self._used and self._torch._C._cuda_hasPrimaryContext(index):
                    self._adopt(index)

    def on_cuda_start(self) -> None:
        # CUDA starts before the script has chosen its card, unless there is only one.
        count, settings = self._cuda.device_count(), self._session.settings
        # A context on a simulated card is in nobody's way.
        if count == 1 or (settings.simulated and world_size() is None):
            for index in range(count):
                self._adopt(index)
        if settings.lists_blocks:
            blocks.record(self._cuda)
        attach = getattr(self._torch._C, "_cuda_attach_out_of_memory_observer", None)
        if attach is not None and self._cuda.get_allocator_backend() == "native":
            attach(lambda *figures: shielded(self.on_refusal, *figures))

    def on_refusal(self, index: int, size: int, *_rest: int) -> None:
        """The allocator calls this before it raises, while the pool is as the request found it."""
        segments = [one for one in self._cuda.memory_snapshot() if one["device"] == index]
        free = [b["size"] for one in segments for b in one["blocks"] if b["state"] == "inactive"]
        self._session.report.fields["pool"] = {
            "requested_bytes": size,
            "reserved_bytes": sum(one["total_size"] for one in segments),
            "free_bytes": sum(free),
            "free_blocks": len(free),
            "largest_free_bytes": max(free, default=0),
        }

    def on_own_fraction(self, args: Args, kwargs: Kwargs) -> Leave:
        def leave(_result: Any, returned: bool) -> None:
            if returned:
                device = argument(args, kwargs, 1, "device")
                index = self._cuda._get_device_index(device, optional=True)
                self._own_fractions[index] = argument(args, kwargs, 0, "fraction")
                self._adopt(index)

        return leave

    def synchronize(self) -> None:
        self.discover()
        if not self._cuda.is_initialized():
            return
        for index in self._used:
            self._cuda.synchronize(index)
        # Libraries load their kernels during the first steps, and the context grows.
        step = self._session.iterations.log.count
        if self._session.settings.watching or (
            self._session.warming_up and step != self._capped_at_step
        ):
            self._capped_at_step = step
            for index in self._used:
                self._cap(index)

    def collect(self) -> None:
        self.discover()
        # False again in a forked child, whose parent reports these cards.
        if self._cuda.is_initialized():
            for index in self._used:
                self._session.report.card_peaks(
                    index,
                    self._cuda.max_memory_allocated(index),
                    self._cuda.max_memory_reserved(index),
                )
                self._list_blocks(index)

    def _list_blocks(self, index: int) -> None:
        report = self._session.report
        is_over = report.fields.get("ended") or report.fields.get("stopped")
        if is_over and self._session.settings.lists_blocks and "blocks" not in report.card(index):
            report.card(index)["blocks"] = blocks.read(self._cuda, index)

    def held(self) -> int | None:
        return self._most(self._cuda.memory_reserved)

    def live(self) -> int | None:
        # `memory_allocated` would flatten a hundred counters, in every replayed step.
        stats = self._cuda.memory_stats_as_nested_dict
        return self._most(lambda index: stats(index)["allocated_bytes"]["all"]["current"])

    def take_peak(self) -> int | None:
        """The allocator's own peak if that has risen, or else what it holds now."""
        peak, earlier = self._most(self._cuda.max_memory_reserved), self._taken_peak
        self._taken_peak = peak
        return self.held() if peak == earlier else peak

    def used(self) -> int | None:
        """All that is taken on the card, by whichever process."""

        def on_card(index: int) -> int:
            free, total = self._cuda.mem_get_info(index)
            return int(total - free)

        return self._most(on_card)

    def _most(self, counter: Callable[[int], int]) -> int | None:
        """A counter's value on the fullest card."""
        return max(map(counter, self._used), default=None) if self._cuda.is_initialized() else None

    def _adopt(self, index: int) -> None:
        if index not in self._used:
            self._used.append(index)
            self._session.uses("pytorch")
            self._session.card_gauge = self
            if self._session.rehearsal is not None and self._session.settings.device == "cuda":
                self._session.rehearsal.coverage.gauge = self
            self._session.report.card(index)["uuid"] = driver.card_uuid(index)
        self._cap(index)

    def _cap(self, index: int) -> None:
        card = self._session.report.card(index)
        free, total = self._cuda.mem_get_info(index)
        own = self._own_fractions.get(index, _fraction_in_environment())
        card["own_limit_bytes"] = int(own * total) if own < 1 else None
        settings = self._session.settings
        cap_bytes = settings.card_cap_bytes
        if cap_bytes is None:
            return
        held = not settings.simulated and card["uuid"] and driver.process_bytes(card["uuid"])
        # In a container NVML does not know this process, which then has all that has gone since.
        others = settings.others_bytes.get(card["uuid"], 0)
        overhead = (held or total - free - others) - self._cuda.memory_reserved(index)
        if not settings.simulated:
            overhead = max(overhead, cap_bytes - (settings.pool_bytes or cap_bytes))
        self._set_fraction(float(min(own, max(0, cap_bytes - max(0, overhead)) / total)), index)


def _fraction_in_environment() -> float:
    options = os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF", "")
    found = re.search(r"per_process_memory_fraction\s*:\s*([\d.]+)", options)
    return float(found.group(1)) if found else 1.0


def install(session: Session) -> None:
    def watch(torch: Any) -> None:
        cards = _Cards(session, torch)
        session.synchronizers.append(cards.synchronize)
        session.report.collectors.append(cards.collect)
        for owner in (torch.cuda, torch.cuda.memory):
            around(owner, "set_per_process_memory_fraction", cards.on_own_fraction)
            around(owner, "reset_peak_memory_stats", lambda _args, _kwargs: cards.collect())
        after(torch.cuda, "set_device", lambda _args: cards.discover())
        after(torch.nn.Module, "_apply", lambda _args: cards.discover())
        torch.cuda._lazy_call(lambda: shielded(cards.on_cuda_start))

    when_imported("torch", watch)
