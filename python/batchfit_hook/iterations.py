"""Grouping a script's forward, backward and optimizer calls into the iterations of its loop.

The first model called in a step leads it. The step ends when every optimizer has stepped, when it
has repeated the calls of the inference step before it, or else when its lead is called again.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any, Callable, Protocol

from .patching import shielded
from .real_time import perf_counter
from .shapes import Shapes
from .step_log import StepLog

# A model called this often in one step is the loop itself, not a decoder or a cell inside it.
_MAX_CALLS_IN_STEP = 256
# Extra steps to wait: for training, behind a first validation; for the first optimizer step,
# behind gradient accumulation; for the real batch, behind warm-up calls on one sample.
_STEPS_BEFORE_TRAINING = 64
_STEPS_BEFORE_UPDATE = 1024
_STEPS_BEFORE_BATCH = 3
# After an update, the second accumulating step is the first to hold optimizer state, gradients
# and activations all at once.
_STEPS_AFTER_UPDATE = 2


class Step:
    def __init__(self, lead: int | None, shapes: Shapes, started: float) -> None:
        self.lead = lead
        self.shapes = shapes
        self.started = started
        self.ended = started
        self.calls: Counter[int] = Counter()
        self.awaits_backward = False
        self.has_backward = False
        self.updated_by: set[int] = set()
        self.timed = True


class Observer(Protocol):
    def step_begins(self, step: Step, may_train: bool) -> None: ...

    def step_ends(self, step: Step) -> None: ...


class Iterations:
    """Models and optimizers are known by their `id`. `on_step` is told whether enough have run."""

    def __init__(self, batch: int, limit: int | None, on_step: Callable[[bool], None]) -> None:
        self._batch = batch
        self._limit = limit
        self._on_step = on_step
        self.log = StepLog(batch)
        self.observers: list[Observer] = []
        self.optimizers: set[int] = set()
        self.expects_training = False
        self.expects_update = False
        # An optimizer that is given a closure runs whole passes inside its own step.
        self.updates_running: set[int] = set()
        self._open: Step | None = None
        self._last_inference: Counter[int] | None = None
        self._trains = False
        self._first_update: int | None = None

    @property
    def open_step(self) -> Step | None:
        return self._open

    def fields(self) -> dict[str, Any]:
        if self._open is None and not self.log.seen:
            return {}
        return self.log.fields(self._open.shapes if self._open else [])

    def forward_begins(
        self,
        model: int,
        shapes: Shapes,
        may_train: bool,
        started: float | None = None,
        keeps_graph: bool = True,
    ) -> None:
        """`keeps_graph` is False for a call that no backward pass can go through."""
        if self._open is not None:
            if self._starts_next(self._open, model):
                self.finish()
            elif self._takes_lead(self._open, model, shapes):
                self.abandon()
        if self._open is None:
            self._open = self._begin(model, shapes, may_train and keeps_graph, started)
        self._open.calls[model] += 1
        self._open.awaits_backward |= may_train

    def forward_ends(self) -> None:
        step = self._extend("forward")
        if not (step.awaits_backward or step.has_backward) and step.calls == self._last_inference:
            self.finish()

    def backward_ends(self, final: bool = True) -> None:
        """`final` is False for a gradient that may be only a term of the loss."""
        step = self._extend("backward")
        step.has_backward = self.expects_training = True
        step.awaits_backward &= not final

    def update_ends(self, optimizer: int) -> None:
        self.optimizers.add(optimizer)
        self.log.seen.add("optimizer_step")
        if self._open is None:
            return
        step = self._extend("optimizer_step")
        if optimizer in step.updated_by:
            # The others take no part in the loop, or not in every iteration.
            self.optimizers &= step.updated_by
        step.updated_by.add(optimizer)
        if self.optimizers <= step.updated_by and not self.updates_running:
            self.finish()

    def whole_step_begins(self, shapes: Shapes, trains: bool) -> None:
        """Open a step whose bounds the framework's own loop gives."""
        self.finish()
        self._open = self._begin(None, shapes, trains, None)

    def whole_step_ends(self, trains: bool, batches: int) -> None:
        """The step stood for `batches` of them, each of which gets a share of its time."""
        whole = self._open
        if whole is None:
            return
        each = (perf_counter() - whole.started) / batches
        self.log.seen.add("forward")
        if trains:
            self.log.seen.update(("backward", "optimizer_step"))
        for index in range(batches):
            step = self._open = Step(None, whole.shapes, whole.started + index * each)
            step.ended, step.timed, step.has_backward = step.started + each, whole.timed, trains
            if trains:
                step.updated_by.add(0)
            self.finish()

    @contextlib.contextmanager
    def off_the_step(self) -> Iterator[None]:
        """For the hook's own work in the middle of a step."""
        started = perf_counter()
        yield
        if self._open is not None:
            self._open.started = min(self._open.started + perf_counter() - started, perf_counter())

    def abandon(self) -> None:
        """Forget the step under way."""
        self._open = None

    def finish(self, may_stop: bool = True) -> None:
        """End the step under way, if there is one."""
        step, self._open = self._open, None
        if step is None:
            return
        self._last_inference = None if step.has_backward else step.calls
        for observer in self.observers:
            shielded(observer.step_ends, step)
        trained = self._first_update is not None if self._limit else self._trains
        if trained and not step.has_backward:
            # Validation between training steps is neither a step nor a wait for input.
            self.log.idle_since = step.ended
            return
        if self._ends_set_up(step):
            self.log.restart()
            self._first_update = None
        self._trains |= step.has_backward
        self.log.add(step.started, step.ended, step.shapes, step.timed)
        if step.updated_by and self._first_update is None:
            self._first_update = self.log.count
        reporting_since = perf_counter()
        self._on_step(may_stop and self._enough())
        self.log.idle_since = step.ended + perf_counter() - reporting_since

    def _begin(self, lead: int | None, shapes: Shapes, trains: bool, started: float | None) -> Step:
        step = Step(lead, shapes, 0.0)
        for observer in self.observers:
            with self.log.off_the_clock():
                shielded(observer.step_begins, step, trains)
        step.started = step.ended = perf_counter() if started is None else started
        return step

    def _extend(self, phase: str) -> Step:
        now = perf_counter()
        if self._open is None:
            # The forward pass was out of sight, so the step takes in all the time since the last.
            self._open = self._begin(None, [], True, self.log.idle_since or now)
        self._open.ended = now
        self.log.seen.add(phase)
        return self._open

    def _starts_next(self, step: Step, model: int) -> bool:
        if self.updates_running or step.lead not in (model, None):
            return False
        in_progress = step.awaits_backward or bool(step.updated_by)
        return not in_progress or step.calls[model] >= _MAX_CALLS_IN_STEP

    def _takes_lead(self, step: Step, model: int, shapes: Shapes) -> bool:
        """Whether what came before in this step was a one-off, such as encoding a prompt."""
        if step.has_backward:
            return False
        brings_batch = bool(shapes) and shapes[0][0] == self._batch
        if brings_batch and self.log.batch_in(step.shapes) != self._batch:
            return True
        return step.calls[model] >= _MAX_CALLS_IN_STEP and not step.awaits_backward

    def _ends_set_up(self, step: Step) -> bool:
        if step.has_backward and not self._trains:
            return True
        smaller_so_far = self.log.batch is not None and self.log.batch < self._batch
        return smaller_so_far and self.log.batch_in(step.shapes) == self._batch

    def _enough(self) -> bool:
        if self._limit is None:
            return False
        needed = self._limit
        if self._first_update is not None:
            if self._first_update > 1:
                needed = max(needed, self._first_update + _STEPS_AFTER_UPDATE)
        elif self._trains:
            needed += _STEPS_BEFORE_UPDATE if self.expects_update else 0
        elif self.expects_training:
            needed += _STEPS_BEFORE_TRAINING
        elif self.log.batch == 1 and self._batch > 1:
            needed += _STEPS_BEFORE_BATCH
        return self.log.count >= needed
