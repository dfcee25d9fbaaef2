"""The finished steps of one process, as the report gives them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from .real_time import perf_counter
from .shapes import Shapes, batch_in, lengths_differ

PHASES = ("forward", "backward", "optimizer_step")
_MAX_TIMED_STEPS = 10_000


class StepLog:
    def __init__(self, asked_batch: int) -> None:
        self._asked_batch = asked_batch
        self.seen: set[str] = set()
        self.sequence_first = False
        self.restart()

    def batch_in(self, shapes: Shapes) -> int | None:
        return batch_in(shapes, self._asked_batch, self.sequence_first)

    def restart(self) -> None:
        """Drop the steps so far: they turned out to be the script's set-up."""
        self.count = 0
        self.batch: int | None = None
        self.idle_since: float | None = None
        self._step_seconds: list[float] = []
        self._wait_seconds: list[float] = []
        self._first_shapes: Shapes = []
        self._lengths_vary = False

    @property
    def timed(self) -> int:
        return len(self._step_seconds)

    @contextlib.contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """For the hook's own work between two steps, which is no wait for input."""
        started = perf_counter()
        try:
            yield
        finally:
            if self.idle_since is not None and self.idle_since <= started:
                self.idle_since += perf_counter() - started

    def add(self, started: float, ended: float, shapes: Shapes, timed: bool = True) -> None:
        self.count += 1
        batch = self.batch_in(shapes)
        # Each time is credited with a whole batch, so an epoch's short last one is left out.
        is_short = batch is not None and batch < self._asked_batch == self.batch
        if timed and self.count <= _MAX_TIMED_STEPS and not is_short:
            self._step_seconds.append(ended - started)
            if self.count > 1 and self.idle_since is not None:
                self._wait_seconds.append(max(0.0, started - self.idle_since))
        self.idle_since = ended
        if batch is not None:
            self.batch = max(batch, self.batch or 0)
            self._first_shapes = self._first_shapes or shapes
            first_batch = self.batch_in(self._first_shapes)
            self._lengths_vary |= lengths_differ(self._first_shapes, shapes, first_batch)

    def fields(self, unfinished: Shapes) -> dict[str, Any]:
        """The report's fields. The inputs of an unfinished step stand in until one finishes."""
        return {
            "steps": self.count,
            "step_seconds": self._step_seconds,
            "wait_seconds": self._wait_seconds,
            "seen": [phase for phase in PHASES if phase in self.seen],
            "seen_batch": self.batch if self.count else self.batch_in(unfinished),
            "input_shapes": self._first_shapes if self.count else unfinished,
            "lengths_vary": self._lengths_vary,
        }
