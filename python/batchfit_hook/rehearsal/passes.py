"""One shortened pass over a loader: which batches it hands out, and when it ends."""

from __future__ import annotations

import gc
import time
from collections.abc import Hashable, Iterator
from typing import Any, Callable, NamedTuple

from . import source
from .coverage import Phase
from .growth import CONFIRMING_STEPS, SETTLING_SECONDS, Growth
from .stage import RUN_OUT_SECONDS, STEPS_BEFORE_UPDATE, Stage

# A pass this short runs as it is.
_SHORT_PASS = 3


class Choice(NamedTuple):
    """The batches worth running, in whatever form their loader takes them. None is its next one.

    `heavy` ends with the worst. `gap` is what keeps the choice from holding for the whole loader.
    `shapes` is about how many different shapes its batches have. `remainder` is as short as the
    loader's last batch, if that is short.
    """

    typical: Any = None
    heavy: tuple[Any, ...] = ()
    shuffled: bool = False
    gap: str | None = None
    shapes: int = 1
    remainder: Any = None


class Draw(NamedTuple):
    batch: Any = None
    timed: bool = False
    heavy: bool = False


class Pass:
    """`key` names the loader, and `choose` scans it, given the name of the phase.

    A framework's wrapper may draw batches ahead of the one that runs. So `handed` counts the
    batches given out, and `running` is the number of the one that the model has reached.
    """

    def __init__(
        self,
        stage: Stage,
        key: Hashable,
        total: int | None,
        choose: Callable[[str], Choice],
        declared: str | None,
    ) -> None:
        self.key = key
        self.total = total
        # The steps of all its epochs together, where a framework states them.
        self.whole_total: int | None = None
        # The size of the batch last handed out, which may be waiting for its turn.
        self.handed_bytes = 0
        self.declared = declared
        self.trains = declared == "train"
        self.phase: Phase | None = None
        self.rows: int | None = None
        self.handed = 0
        self.running = 0
        self.closed = False
        # A driver accounts for the pile itself, or ends the pass through its framework's settings.
        self.measures_growth = True
        self.may_end = True
        self.growth = Growth()
        self._held_growth = Growth()
        self.choice: Choice | None = None
        self._stage = stage
        self._choose = choose
        self._draws: list[Draw] = []
        self._plan = self._whole_plan()
        self._upcoming: list[Draw | None] = []
        self._planned: int | None = None
        self._ahead = 0
        self._read_at = 0
        self._updated_at = 0
        self._period = 0
        self._step_seconds: list[float] = []
        self._read_time = time.perf_counter()

    @property
    def finished(self) -> bool:
        """Whether the model has reached the last batch of the plan."""
        return self.upcoming() is None and self.running >= (self._planned or 0)

    @property
    def current(self) -> Draw:
        return self._draws[self.running - 1] if self.running else Draw()

    @property
    def is_on_remainder(self) -> bool:
        remainder = self.choice.remainder if self.choice else None
        return remainder is not None and self.current.batch is remainder

    @property
    def met_worst(self) -> bool:
        worst = self.choice.heavy[-1] if self.choice and self.choice.heavy else None
        return worst is None or any(draw.batch is worst for draw in self._draws[: self.running])

    def upcoming(self) -> Draw | None:
        """What the plan holds next, or None at its end."""
        if not self._upcoming:
            self._read()
            draw = next(self._plan, None) if self._left != 0 else None
            if draw is None and self._planned is None:
                self._planned = self.handed
            self._upcoming.append(draw)
        return self._upcoming[0]

    def draw(self) -> Draw | None:
        """The next batch, or None to end the pass."""
        draw = self.upcoming()
        self._upcoming.clear()
        if draw is None and not self.may_end and self._left != 0:
            draw = self._worst() if self._holds_gradients else self._typical(timed=False)
        if draw is not None:
            self._draws.append(draw)
            self.handed += 1
        if self._left != 0 if draw is None else draw.batch is not None:
            self._stage.shorten()
        return draw

    def hand_out(self, draws: list[Draw]) -> None:
        """For a loop that is given all of its batches at once."""
        self._draws, self.handed, self.closed = draws, len(draws), True

    def ran_dry(self) -> None:
        """The loader had no batch for the last draw."""
        self._draws.pop()
        self.handed -= 1

    def step_begins(self) -> bool:
        """Whether the step is the first on its batch."""
        if not self.running:
            self._ahead = min(1, self.handed - 1)
        last = self.handed if self.closed or self._left == 0 else self.handed - self._ahead
        advances = self.running < last
        self.running += advances
        return advances

    def optimizer_stepped(self) -> None:
        self._period = self._period or self.running
        self._updated_at = self.running

    @property
    def _left(self) -> int | None:
        return None if self.total is None else max(0, self.total - self.handed)

    @property
    def _holds_gradients(self) -> bool:
        """Whether the next batch will run on top of accumulated gradients, if any batch does."""
        return self._period <= 1 or self.handed % self._period != 0

    def _read(self) -> None:
        if self.running == self._read_at:
            return
        now = time.perf_counter()
        self._step_seconds.append((now - self._read_time) / (self.running - self._read_at))
        self._read_at, self._read_time = self.running, now
        if self.choice is None or self.current.batch is not self.choice.typical:
            return
        state = bool(self._period), self._updated_at == self.running
        self.growth.add(self.running, self.live_bytes(), state)
        self._held_growth.add(self.running, self._stage.coverage.gauge.held(), state)

    def live_bytes(self) -> int | None:
        live = self._stage.coverage.gauge.live()
        return None if live is None else live - self.handed_bytes

    def _whole_plan(self) -> Iterator[Draw]:
        stage = self._stage
        is_known = self.key in stage.rehearsed
        if is_known and (self.trains or not stage.settings.whole_evaluations):
            yield from self._repeat()
            return
        # A pass that feeds no model, such as one that works out a mean, is left whole.
        while not (self.running or (self.handed and self.declared)):
            yield Draw(timed=True)
        while stage.settings.whole_evaluations and not self.trains:
            yield Draw(timed=True)
        self._scan()
        if self.total is not None and self.total <= _SHORT_PASS:
            yield from self._short()
        else:
            yield from self._ordinary()
            yield from self._pile_up()
            yield from self._remainder()
            yield from self._heavy()
            if self.trains and stage.steering.bring_forward():
                yield self._typical(timed=False)
                yield self._worst()

    @property
    def _phase_name(self) -> str:
        return self.declared or (self.phase.name if self.phase else "train")

    def _scan(self) -> None:
        phase = self._phase_name
        with self._stage.iterations.log.off_the_clock():
            self.choice = self._choose(phase)
        self._read_time = time.perf_counter()
        if self.trains and not self.declared and self.total:
            epochs = next((loop for loop in source.enclosing_loops() if loop.counts), None)
            turns = epochs.length() if epochs and self.may_end else 1
            self.whole_total = turns and turns * self.total
        if self.choice.gap:
            self._stage.coverage.gaps[self.key, "scan"] = self.choice.gap, phase
        # The first reading counts where the first batch is as good as any.
        if self.running and self.choice.typical is None:
            state = bool(self._period), self._updated_at == self.running
            self.growth.add(self.running, self.live_bytes(), state)

    def _repeat(self) -> Iterator[Draw]:
        """A later epoch shows only whether the worst batch still fits after what came between."""
        self._scan()
        for _ in range(self._stage.steps_to_time(self.trains)):
            yield Draw(timed=True)
        yield self._worst()

    def _short(self) -> Iterator[Draw]:
        assert self.choice is not None
        if self.trains:
            self._stage.steering.bring_forward()
        while True:
            is_last = self._left == 1 and self.choice.shuffled and self.choice.heavy
            yield self._worst() if is_last else Draw(timed=True)

    def _ordinary(self) -> Iterator[Draw]:
        stage = self._stage
        assert self.choice is not None
        wanted = max(
            2, stage.steps_to_time(self.trains) + self.running * (stage.trained == self.trains)
        )
        if self.measures_growth and (self.choice.typical is not None or stage.has_peers):
            # Growth shows only between two runs of the same batch.
            wanted = max(wanted, self.handed + 2)
        while self._left is None or self._left > self._kept:
            waits = self.trains and stage.awaits_update and self.handed < STEPS_BEFORE_UPDATE
            if self.handed >= wanted and not waits:
                return
            yield self._typical(timed=True)

    def _pile_up(self) -> Iterator[Draw]:
        assert self.choice is not None
        if not self.measures_growth:
            return
        kept = self._kept
        if self._stage.has_peers or self._may_grow():
            for _ in range(CONFIRMING_STEPS + self._ahead):
                if self._left is not None and self._left <= kept:
                    return
                gc.collect(1)
                yield self._typical(timed=False)
        if self._stage.has_peers:
            seconds = min(self._step_seconds, default=SETTLING_SECONDS)
            for _ in range(self._stage.steps_to_settle(self._phase_name, seconds)):
                if self._left is not None and self._left <= kept:
                    return
                yield self._typical(timed=False)
            return
        deadline = time.monotonic() + SETTLING_SECONDS
        while self._may_grow() and self.growth.may_level_off and time.monotonic() < deadline:
            if self._left is not None and self._left <= kept:
                return
            yield self._typical(timed=False)
        if self._left is None or not self.growth.matters(self._left):
            return
        if self._left * min(self._step_seconds[-CONFIRMING_STEPS:]) <= RUN_OUT_SECONDS:
            deadline = time.monotonic() + 2 * RUN_OUT_SECONDS
            while (self._left or 0) > kept and time.monotonic() < deadline:
                yield self._typical(timed=False)

    def _may_grow(self) -> bool:
        return self.growth.matters(self._left and max(self._left, self.whole_total or 0))

    @property
    def _kept(self) -> int:
        """The steps to save for the batches that end the plan."""
        assert self.choice is not None
        if self._stage.has_peers:
            return 2
        # A pass of the loader's own batches comes to the short one by itself.
        is_chosen = self.choice.remainder is not None and bool(self.choice.heavy)
        return len(self.choice.heavy) + is_chosen

    def _remainder(self) -> Iterator[Draw]:
        """A new shape gets its own kernels, graphs and blocks, which stay under later batches."""
        stage = self._stage
        assert self.choice is not None
        remainder, heavy = self.choice.remainder, len(self.choice.heavy)
        is_due = remainder is not None
        if stage.agree is not None:
            is_due, heavy = (
                bool(stage.agree(f"short/{self._phase_name}/{self.total}", int(is_due))),
                2,
            )
        if not is_due or (self._left is not None and self._left <= heavy):
            return
        if stage.settings.full_batches:
            stage.coverage.gaps[self.key, "remainder"] = "short_batch", self._phase_name
            return
        stage.report.fields["drew_short_batch"] = True
        yield Draw(remainder)

    def _heavy(self) -> Iterator[Draw]:
        assert self.choice is not None
        heavy = list(self.choice.heavy)
        if self._stage.has_peers:
            heavy = [None, None, *heavy][-2:]
        elif not heavy and self._period > 1:
            heavy = [None]
        if self._left is not None:
            heavy = heavy[-self._left :]
        for index, batch in enumerate(heavy, 1):
            if index == len(heavy) and not self._holds_gradients and self._left != 1:
                yield self._typical(timed=False)
            yield Draw(batch, heavy=batch is not None)

    def _typical(self, timed: bool) -> Draw:
        return Draw(self.choice.typical if self.choice else None, timed=timed)

    def _worst(self) -> Draw:
        heavy = self.choice.heavy if self.choice else ()
        return Draw(heavy[-1], heavy=True) if heavy else Draw()

    def account(self) -> None:
        """Add what the batches that were left out would have piled up."""
        if self.phase is not None and self.measures_growth:
            # Under a framework's loop, the code that would join the pile is out of sight.
            joined = bool(self.declared) or source.joins_arrays()
            self._stage.project(
                self.phase, self.growth, self._held_growth, self.handed, self._left, joined
            )
