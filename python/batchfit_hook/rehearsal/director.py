"""Follows a script's steps, gives each its phase, and hands it to the loop that it belongs to."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Hashable
from typing import Any, Callable

from ..iterations import Iterations, Step
from ..patching import Leave
from ..report import Report
from ..settings import Settings
from ..shapes import Shapes, lengths_differ
from ..tracer import Tracer
from . import source
from .coverage import Coverage, Phase
from .memory import HostGauge, NoGauge
from .passes import Choice, Draw, Pass
from .runs import Run
from .stage import Stage
from .steering import Steering

# When this many steps and seconds bring nothing new, the script is in a loop that cannot be left.
_PATIENT_STEPS = 24
_PATIENT_SECONDS = 5.0
# A script that breaks off more passes than this takes only a batch or two from each.
_MOST_UNFINISHED = 2


class Rehearsal:
    """`stop` ends the script, and is told whether the other ranks may not be stopping too."""

    def __init__(
        self,
        settings: Settings,
        report: Report,
        iterations: Iterations,
        tracer: Tracer,
        stop: Callable[[bool], None],
    ) -> None:
        self._host = HostGauge() if settings.device == "cpu" else None
        self.coverage = Coverage(self._host or NoGauge())
        self.steering = Steering(tracer, lambda: self.stage.shorten(), self._complete)
        self.stage = Stage(settings, report, iterations, self.coverage, self.steering)
        self.has_begun = False
        # During an ordinary step on the host, how many shapes of its loader will not be run.
        self.shapes_unseen = 0
        self._last_phase: Phase | None = None
        # The passes that feed the steps now running.
        self.feeding: list[Pass] = []
        # How many cards share each of a loader's batches in this process.
        self.replicas = 1
        # True in a loop whose driver accounts for what piles up.
        self.driver_gathers = False
        self.driver_feeds = False
        # The datasets that have a loader and have not been drawn from.
        self.unused: set[Hashable] = set()
        self._iterations = iterations
        self._stop = stop
        self._is_complete = False
        self._declared: list[str] = []
        self._generating = False
        self._drew: list[Pass] = []
        self._trainers: set[Hashable] = set()
        self._first_shapes: dict[Hashable, Shapes] = {}
        # How often each loader was begun before one of its passes ran its whole plan.
        self._unfinished: Counter[Hashable] = Counter()
        self._repeats: Counter[Hashable] = Counter()
        self._pile_ends: dict[Hashable, tuple[int, int]] = {}
        self._runs: dict[Hashable, Run] = {}
        self._run: Run | None = None
        self._learning: dict[int, int] = {}
        self._step_site: source.Site = ()
        self._step_keeps_graph = False
        self._step_counts = False
        self._on_worst = False
        self._loader_rows: dict[bool, int | None] = {}
        self._library_trains = False
        self._idle_steps = 0
        self._idle_since = time.monotonic()

    def fields(self) -> dict[str, Any]:
        stage, gaps = self.stage, self.coverage.gaps
        stopped = stage.report.fields.get("stopped")
        if stopped and not self._is_complete:
            gaps["stop"] = "stopped_early", None
        unmet = self.steering.awaits_a_phase and stopped
        if self.steering.missed_a_phase or unmet or (self._library_trains and self.unused):
            gaps["branch"] = "phase_not_reached", "evaluate"
        else:
            gaps.pop("branch", None)
        fields = {**self.coverage.fields(), "on_worst_batch": self._on_worst}
        if stage.trained in self._loader_rows:
            rows, asked = self._loader_rows[stage.trained], stage.settings.batch
            # A loader may hold whole batches, or several that the script then splits.
            leading = [shape[0] for shape in stage.report.fields.get("input_shapes", [])[:1]]
            fields["seen_batch"] = asked if leading == [asked] and rows is not None else rows
        return fields

    # What the frameworks' own loops say.

    @property
    def declared(self) -> str | None:
        return self._declared[-1] if self._declared else None

    def declare(self, phase: str, feeds: bool = False) -> Leave:
        """A framework's loop of this phase begins. Call the result when it ends.

        `feeds` if its driver also shortens the batches, so that a loader under it is left alone.
        """
        outer_feeds, self.driver_feeds = self.driver_feeds, feeds
        self._iterations.finish()
        self._declared.append(phase)
        self._enter(phase)
        outer = self.feeding

        def leave(_result: Any, returned: bool) -> None:
            self._declared.pop()
            self.driver_feeds = outer_feeds
            if returned:
                self._iterations.finish()
                for one in self.feeding:
                    if one not in outer:
                        self.close(one)
                self.feeding = outer

        return leave

    def saving(self) -> Leave | None:
        if not self.has_begun or self.coverage.current.name == "save":
            return None
        before, started = self.coverage.current.name, time.perf_counter()
        self._on_worst = False
        self._enter("save")
        self.coverage.current.steps_run += 1

        def leave(_result: Any, returned: bool) -> None:
            if returned:
                self._enter(before)
                if self._iterations.log.idle_since is not None:
                    self._iterations.log.idle_since += time.perf_counter() - started

        return leave

    def generating(self) -> Leave:
        self._generating = True

        def leave(_result: Any, _returned: bool) -> None:
            self._generating = False

        return leave

    def training_changed(self) -> None:
        """There is something new to train, so what was rehearsed no longer holds."""
        self.stage.updated = False
        self.stage.rehearsed.clear()
        self._repeats.clear()
        self._runs.clear()

    def children_stopped(self) -> None:
        self._is_complete = not source.work_follows()

    # Loaders.

    def open(self, key: Hashable, total: int | None, choose: Callable[[str], Choice]) -> Pass:
        one = Pass(self.stage, key, total, choose, self.declared)
        one.trains |= key in self._trainers
        one.measures_growth = not self.driver_gathers
        one.may_end = self.declared != "train"
        if key not in self.stage.rehearsed and not one.declared:
            self._unfinished[key] += 1
            if self._unfinished[key] > _MOST_UNFINISHED:
                self.stage.rehearsed.add(key)
        return one

    def draw(self, one: Pass) -> Draw | None:
        """The next batch of a pass, or None if the pass is to end."""
        if one.closed:
            return None
        if one.declared is None:
            one.may_end = not source.draws_with_next()
        if one in self.feeding and threading.current_thread() is threading.main_thread():
            self._iterations.finish()
        with self._iterations.log.off_the_clock():
            draw = one.draw()
            if draw is None:
                self.close(one)
            if one.running < one.handed and one not in self._drew:
                self._drew.append(one)
        return draw

    def feed(self, key: Hashable, draws: list[Draw], rows: int, total: int) -> None:
        """The next steps are these, out of `total`. When that recurs, it is a loop to be left."""
        one = Pass(self.stage, key, total, lambda _phase: Choice(), self.declared)
        one.rows, one.may_end = rows, False
        one.hand_out(draws)
        self._repeats[key] += 1
        if self._repeats[key] > 1:
            self.stage.rehearsed.add(key)
        self._iterations.finish()
        self._drew = [one]

    def abandon(self, one: Pass) -> None:
        """A pass that was only peeked at feeds no step."""
        if not one.running and not one.closed and one in self._drew:
            self._drew.remove(one)

    def close(self, one: Pass) -> None:
        if one.closed:
            return
        one.closed = True
        if one.phase is None or one.choice is None:
            return
        del self._unfinished[one.key]
        is_first = one.key not in self.stage.rehearsed
        if not (one.trains and self.stage.awaits_update) or one.handed != one.total:
            self.stage.rehearsed.add(one.key)
        if is_first:
            one.account()
            self._note_novelty()
        loops = [] if one.declared else source.enclosing_loops()
        self._library_trains |= one.trains and not one.declared and not loops
        epochs = [loop for loop in loops if loop.counts]
        turns = epochs[0].length() if epochs else 1
        if one.declared == "train":
            steps = one.phase.steps_total
            turns = -(-steps // one.total) if steps and one.total else None
        self._project_epochs(one, is_first, turns)
        if one.trains or not self.stage.trained:
            self._leave_epochs(one, epochs)
        self.steering.release_locals()

    def _project_epochs(self, one: Pass, is_first: bool, epochs: int | None) -> None:
        """A pile that is no lower after a second, shorter pass is kept from epoch to epoch."""
        assert one.phase is not None
        live = one.live_bytes() or 0
        if is_first:
            each = one.growth.bytes_per_step if one.growth.is_confirmed else 0
            self._pile_ends[one.key] = live, each or 0
            return
        earlier, each = self._pile_ends.pop(one.key, (0, 0))
        if not each or live <= earlier or epochs == 1:
            return
        if epochs is None or one.total is None:
            self.coverage.gaps[one.phase.name, "growth"] = "growth", one.phase.name
        else:
            one.phase.pile_bytes += each * one.total * (epochs - 1)
            self.stage.piles[one.phase.name] = 0

    def _leave_epochs(self, one: Pass, epochs: list[source.Enclosing]) -> None:
        """Leave the loop that brings the same pass round again."""
        repeat = source.site(), one.total
        self._repeats[repeat] += 1
        if (
            self._repeats[repeat] > 1
            and self.stage.steps_to_time(one.trains) <= one.handed - one.running
        ):
            # The third time round may be that loop's last turn. A fourth needs an outer one left.
            for loop in epochs[: max(1, self._repeats[repeat] - 2)]:
                self.steering.leave(loop)

    # Steps.

    def model_called(self, model: int, learning_weights: int, keeps_graph: bool) -> None:
        if learning_weights > self._learning.setdefault(model, learning_weights):
            self._learning[model] = learning_weights
            self.training_changed()
        step = self._iterations.open_step
        # A model left in training mode is still not training when no graph is kept.
        idle = step is not None and not (step.has_backward or self._step_keeps_graph or keeps_graph)
        if idle and source.site() == self._step_site:
            self._iterations.finish()
        self._step_keeps_graph |= keeps_graph

    def step_begins(self, step: Step, may_train: bool) -> None:
        self.has_begun = True
        if self._host is not None:
            self._host.start_sampling()
        self._step_site, self._step_keeps_graph = source.site(), may_train
        if self._drew:
            self.feeding, drew, self._drew = self._drew, True, []
        else:
            drew = False
        feeding = [one for one in self.feeding if not one.closed or one.running < one.handed]
        name = self._guess_phase(may_train, feeding, drew)
        if not drew and not may_train:
            # An evaluation in the middle of a training pass is no part of it.
            feeding = [one for one in feeding if not one.trains]
        was_on_worst = self._on_worst
        self._step_counts, self._run = not feeding, None
        for one in feeding:
            self._step_counts |= one.step_begins()
            self._check_lengths(one, step.shapes, name)
        self._on_worst = any(one.current.heavy for one in feeding)
        changed = self._enter(name)
        step.timed = all(one.current.timed for one in feeding)
        if all(map(self._cannot_be_shortened, feeding)):
            self._loose_step(step)
        for one in feeding:
            self._describe(one)
        self._age_heap(feeding)
        if self._on_worst != was_on_worst and not changed:
            self.stage.report.write()
        self._watch_idling(feeding)
        self.steering.release_locals()

    def step_ends(self, step: Step) -> None:
        if not self.declared and step.has_backward != (self.coverage.current.name == "train"):
            self.coverage.correct("train" if step.has_backward else self._inference())
        phase = self.coverage.current
        phase.steps_run += self._step_counts
        self.stage.trained |= step.has_backward
        fed = [one for one in self.feeding if one.running and self._run is None]
        for one in fed:
            one.trains |= step.has_backward
            if one.trains:
                self._trainers.add(one.key)
            if one.trains == step.has_backward:
                one.phase = phase
                self._describe(one)
        if not fed and step.shapes:
            phase.raise_to("batch", self._iterations.log.batch_in(step.shapes))
        if step.has_backward:
            self._runs = {key: run for key, run in self._runs.items() if key[0] == "train"}  # type: ignore[index]
        for one in self.feeding:
            if not one.may_end and not one.declared and one.choice is not None and one.finished:
                self.stage.rehearsed.add(one.key)

    def optimizer_stepped(self) -> None:
        self.stage.updated = True
        for loop in (*self.feeding, self._run):
            if loop is not None:
                loop.optimizer_stepped()

    def _cannot_be_shortened(self, one: Pass) -> bool:
        """Whether its plan has run, and ending the pass is no way to end its steps."""
        endless = not one.may_end or self._unfinished[one.key] > _MOST_UNFINISHED
        return endless and one.key in self.stage.rehearsed

    def _guess_phase(self, may_train: bool, feeding: list[Pass], drew: bool) -> str:
        if self.declared not in (None, "train"):
            return self.declared or ""
        if self._generating:
            return "generate"
        known = [one for one in feeding if one.phase is not None or one.trains]
        if known and drew:
            may_train = any(one.trains for one in known)
        return "train" if may_train else self._inference()

    def _inference(self) -> str:
        trains = self.stage.trained or self._iterations.expects_training
        return "evaluate" if trains else "predict"

    def _enter(self, name: str) -> bool:
        coverage = self.coverage
        if not coverage.enter(name):
            return False
        live = coverage.gauge.live() if self.stage.piles else None
        held = [other for other, least in self.stage.piles.items() if (live or 0) >= least]
        inherited = sum(coverage.phase(other).pile_bytes for other in held if other != name)
        coverage.current.raise_to("inherited_bytes", inherited)
        if name != "save":
            self._iterations.log.idle_since = None
        self.stage.report.write()
        return True

    def _describe(self, one: Pass) -> None:
        phase = self.coverage.current
        if one.phase is None or one.phase.name not in self.coverage.phases:
            one.phase = phase
        if one.phase is phase:
            phase.raise_to("steps_total", one.whole_total or one.total)
            phase.raise_to("batch", one.rows if (one.rows or 0) > 0 else None)
        trains = phase.name == "train"
        if one.rows is not None and one.phase is phase:
            rows = one.rows // self.replicas if one.rows > 0 else None
            known = self._loader_rows.get(trains)
            if known != self.stage.settings.batch:
                asked = rows == self.stage.settings.batch
                self._loader_rows[trains] = rows if asked or not known else max(known, rows or 0)

    def _check_lengths(self, one: Pass, shapes: Shapes, phase: str) -> None:
        """Keep a gap open while a loader's worst batch is unknown or has not run."""
        gaps, choice = self.coverage.gaps, one.choice
        if choice is None:
            return
        is_last = one.running == one.total
        if choice.heavy:
            key = one.key, "worst"
            if one.met_worst:
                gaps.pop(key, None)
                self._first_shapes[key] = []
            elif key not in self._first_shapes and (
                choice.shuffled or one.current.batch is not None
            ):
                gaps[key] = "lengths_vary", phase
        elif not choice.gap and self._step_counts and not (one.is_on_remainder or is_last):
            first = self._first_shapes.setdefault((one.key, self._step_site), shapes)
            if lengths_differ(first, shapes, self._iterations.log.batch_in(first)):
                gaps[one.key, "steps"] = "lengths_vary", phase

    def _loose_step(self, step: Step) -> None:
        phase = self.coverage.current
        key = phase.name, self._step_site
        if key not in self._runs:
            replays = any(
                one.choice is not None and one.phase in (None, phase) for one in self.feeding
            )
            self._runs[key] = Run(self.stage, scanned=replays)
            if not phase.steps_run:
                self._note_novelty()
        run = self._runs[key]
        run.step_begins(step.shapes, phase, steers=not self.declared)
        step.timed &= run.timed
        self._run = run

    def _age_heap(self, feeding: list[Pass]) -> None:
        if self._host is None:
            return
        ordinary = [one for one in feeding if one.choice and not one.current.heavy]
        shapes = max((one.choice.shapes for one in ordinary if one.choice), default=0)
        self.shapes_unseen = max(0, shapes - self.stage.steps)
        passing, phase = self._host.take_passing(), self._last_phase
        if phase is not None and phase.steps_run:
            self.coverage.holes.after_step(
                passing, max(phase.steps_run, self.stage.steps), phase.steps_total
            )
        # The short last batch comes once in a pass, so its blocks do not age the heap as others do.
        is_rare = any(one.is_on_remainder for one in feeding)
        self._last_phase = None if is_rare else self.coverage.current

    def _note_novelty(self) -> None:
        self._idle_steps, self._idle_since = 0, time.monotonic()

    def _watch_idling(self, feeding: list[Pass]) -> None:
        stage = self.stage
        trains = self.coverage.current.name == "train"
        planned = any(one.key not in stage.rehearsed for one in feeding)
        whole = stage.settings.whole_evaluations and not trains
        waits = trains and stage.awaits_update and self._run is not None and self._run.timed
        runs_out = self._run is not None and self._run.runs_out
        if planned or whole or waits or runs_out or stage.steps_to_time(trains):
            self._note_novelty()
            return
        self._idle_steps += self._step_counts
        waited = time.monotonic() - self._idle_since
        if self._idle_steps > _PATIENT_STEPS and waited > _PATIENT_SECONDS:
            self._stop(True)

    def _complete(self) -> None:
        self._iterations.finish()
        self._is_complete = True
        self._stop(False)
