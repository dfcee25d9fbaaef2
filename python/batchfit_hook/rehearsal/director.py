"""Takes a job through its own course: follows its phases, and has repeated calls replayed."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Hashable, Iterator
from typing import Any, Callable

from .. import frames
from ..iterations import Iterations, Step
from ..patching import Leave
from ..real_time import perf_counter
from ..report import Report
from ..settings import Settings
from ..tracer import Tracer
from .clock import CLOCK
from .coverage import Coverage
from .endings import Endings
from .kinds import Call, Kind, Outputs, Reason, Replay, Run
from .memory import HostGauge, NoGauge
from .passes import Feed, Pass
from .patience import Patience
from .skimming import Skimmer

# The first real calls of a kind, and steps of a phase, are not held against the patience.
_FREE_CALLS = 16
_FREE_STEPS = 4
# Reading what is live may take this share of the time.
_DUTY = 0.1
# A backward pass takes about twice as long as the forward one.
_TRAINING_PASSES = 3
# The simulated card has no speed. A call is taken to be slow, so that timed work comes early.
_SIMULATED_SECONDS = 0.1
# Enough real steps for the search for what keeps memory.
_STEPS_FOR_INQUIRY = 8


class Rehearsal:
    """`stop` ends the script."""

    def __init__(
        self,
        settings: Settings,
        report: Report,
        iterations: Iterations,
        tracer: Tracer,
        stop: Callable[[], None],
    ) -> None:
        self.settings, self.report, self.iterations = settings, report, iterations
        self._stop = stop
        self._host = HostGauge() if settings.device == "cpu" else None
        self.coverage = Coverage(self._host or NoGauge())
        self.endings = Endings(tracer)
        self.skimmer = Skimmer()
        # In a job of several ranks: whether any of them says so. All have to ask.
        self.any_rank: Callable[[bool], bool] | None = None
        self.kinds: dict[Hashable, Kind] = {}
        self.feeds: dict[Hashable, Feed] = {}
        # By dataset: where its loader was made, until that is drawn from.
        self.undrawn: dict[Hashable, frames.Source | bool | None] = {}
        # True in a loop whose batches are not a DataLoader's to choose.
        self.driver_feeds = False
        # The passes that feed the steps now running, and those drawn from since the last began.
        self.feeding: list[Pass] = []
        self._drew: list[Pass] = []
        # What it has changed of the script's course: `calls`, `batches`.
        self.altered: set[str] = set()
        # The batch that a framework's loop says it trains with.
        self.stated_batch: int | None = None
        self.has_begun = self.has_trained = self.is_hurried = self.is_accumulating = False
        self.is_generating = self.has_ended = False
        # Counts the moments at which a script is likely to have changed its model.
        self.turn = 0
        # On the host: a tensor whose kernel is cached for each shape, and a step's blocks.
        self.cached_tensor_bytes = 0
        self.passing_bytes = 0
        self._declared: list[str] = []
        self._phase_at: dict[Hashable, str] = {}
        self._site: Hashable = None
        self._next_site: Hashable = None
        self._keeps_graph = self._is_real = self._is_replayed = self._is_free = False
        self._counts = False
        self._reported: Hashable = None
        self._read_at: dict[Hashable, tuple[float, int]] = {}
        self._reading_seconds = 0.0
        self._own_bytes = 0
        self._patience = Patience(settings.patience_seconds)
        # The time that this step's replays stand for, and the replayed steps since a real one.
        self._replayed_seconds = 0.0
        self._replayed_in_a_row = 0
        self._stopped_at: frames.Source | None = None
        self._repeated: set[Hashable] = set()
        self._shapes_replayed: set[Hashable] = set()

    def fields(self) -> dict[str, Any]:
        return {
            "seen_batch": self._seen_batch(),
            "phase": self.coverage.current.name,
            "phases": self._phases(),
            "on_worst_batch": self._is_on_worst,
            "rehearsal": {
                "altered": sorted(self.altered),
                "loaders": [feed.row() for feed in self.feeds.values()],
                "on_short_batch": any(one.steps == one.short_at for one in self.feeding),
                "hurried": self.is_hurried,
                "stopped_at": frames.as_json(self._stopped_at),
                "skimmed": self.skimmer.has_cut,
                "left_early_at": frames.as_json(self.endings.left_at),
                "passing_bytes": self.passing_bytes,
                "cached_tensor_bytes": self.cached_tensor_bytes,
                "shapes_replayed": len(self._shapes_replayed),
                "undrawn": [frames.as_json(at) for at in self.undrawn.values() if at is not False],  # type: ignore[arg-type]
            },
        }

    @property
    def is_replaying(self) -> bool:
        """Whether the step under way has made no real call, but a replayed one."""
        return self._is_replayed and not self._is_real

    @property
    def has_cut(self) -> bool:
        return any(feed.was_cut for feed in self.feeds.values())

    def _seen_batch(self) -> int | None:
        """A loader's rows say more than a model's inputs, which may be two views of each."""
        asked, shapes = self.settings.batch, self.report.fields.get("input_shapes", [])
        trained = [feed for feed in self.feeds.values() if feed.phase == "train"]
        rows = [feed.rows for feed in trained or self.feeds.values() if feed.rows and feed.steps]
        seen = max(rows, default=self.report.fields.get("seen_batch"))
        # A loader may hold whole batches, or several that the script then splits.
        is_split = bool(shapes) and shapes[0][0] == asked
        is_stated = self.stated_batch == asked and (seen or 0) >= asked
        return asked if asked in rows or is_split or is_stated else seen

    def _phases(self) -> list[dict[str, Any]]:
        rows = self.coverage.rows()
        for row in rows:
            cut = sum(feed.steps_cut for feed in self.feeds.values() if feed.phase == row["name"])
            row["steps_cut"] = cut
        return rows

    # What the frameworks' own loops say.

    @property
    def declared(self) -> str | None:
        return self._declared[-1] if self._declared else None

    def declare(self, phase: str) -> Leave:
        """A framework's loop of this phase begins. Call the result when it ends."""
        self.iterations.finish()
        self._declared.append(phase)
        self.skimmer.look(False)
        outer = self.feeding

        def leave(_result: Any, returned: bool) -> None:
            if returned:
                self.iterations.finish()
                self.feeding = outer
            self._declared.pop()

        return leave

    def left_early(self, source: frames.Source | None) -> None:
        if "calls" in self.altered:
            self.endings.left_at = source or frames.Source("", 0)

    def saving(self) -> Leave | None:
        if not self.has_begun or self.coverage.current.name == "save":
            return None
        before, started = self.coverage.current.name, perf_counter()
        self.coverage.enter("save")
        self.coverage.current.steps_run += 1
        self.report.write()

        def leave(_result: Any, returned: bool) -> None:
            if returned:
                self.coverage.enter(before)
                self._reported = None
                self.report.write()
                # A large checkpoint takes minutes, and is no repeated step.
                self.off_the_clock(started, self.coverage.phase("save").steps_run <= _FREE_CALLS)

        return leave

    # Loaders.

    @property
    def steps_to_time(self) -> int:
        """A job that trains is timed by its training."""
        wanted = self.settings.steps or 1
        if self.iterations.expects_training and not self.has_trained:
            return wanted
        return max(0, wanted - self.iterations.log.timed)

    def draw(self, one: Pass) -> None:
        """Before a pass hands out a batch."""
        step = self.iterations.open_step
        is_over = one in self.feeding or not self._keeps_graph or (step and step.has_backward)
        if is_over and threading.current_thread() is threading.main_thread():
            self.iterations.finish()
        if not one.handed:
            self.turn += 1
        if one not in self._drew:
            self._drew = [*self._drew[-8:], one]

    def skims(self, one: Pass, can_skip: bool) -> bool:
        """Whether the rest of a pass that is being drawn from can be left out."""
        terms = self.skimmer.terms
        if terms is None or self.declared != "train" or not one.trains or one.total is None:
            return False
        phase = self.coverage.phase("train")
        steps, least = phase.steps_run + phase.steps_replayed, terms.least_steps()
        if one.steps < least:
            return False
        is_ready = self._replayed_in_a_row >= least and can_skip
        is_ready &= not one.feed.owes_worst and not phase.growth_bytes_per_step
        is_hopeless = self._patience.falls_short(steps, phase.steps_total or 0)
        if not self.skimmer.cuts(is_hopeless, is_ready, self.any_rank or bool):
            return False
        CLOCK.called((one.total - one.handed) * self._replayed_seconds)
        return True

    def close(self, one: Pass, was_cut: bool = False) -> None:
        one.is_closed = True
        one.feed.is_due |= bool(one.worst_at) and not one.steps
        if one.steps >= one.handed and one in self._drew:
            self._drew.remove(one)
        if was_cut:
            one.feed.was_cut = True
            one.steps_cut = max(0, (one.total or 0) - one.handed)
            one.feed.steps_cut += one.steps_cut
            self.altered.add("batches")
        if one.trains and "calls" in self.altered and not self.declared:
            self.endings.pass_ended()

    def off_the_clock(self, started: float, is_free: bool = True) -> None:
        """The hook's own work since then is no wait for input, and no part of the job."""
        seconds = perf_counter() - started
        self._patience.give_back(seconds * is_free)
        log = self.iterations.log
        if log.idle_since is not None and log.idle_since <= started:
            log.idle_since += seconds

    @contextlib.contextmanager
    def own_work(self) -> Iterator[None]:
        """In the middle of a step. Neither its time nor what it keeps is the script's."""
        with self.iterations.off_the_step():
            before = self._host and self._host.live()
            yield
            self._own_bytes += (self._host.live() or 0) - before if self._host and before else 0

    def _live(self) -> int:
        return (self.coverage.gauge.live() or 0) - self._own_bytes

    # Calls.

    def model_called(self, site: Hashable, keeps_graph: bool) -> None:
        """Before the call joins a step."""
        step = self.iterations.open_step
        # A model left in training mode is still not training when no graph is kept.
        idle = step is not None and not (step.has_backward or self._keeps_graph or keeps_graph)
        if idle and site == self._site:
            self.iterations.finish()
        self._next_site = site
        self._keeps_graph |= keeps_graph

    def kind(self, key: Hashable) -> Kind:
        if key not in self.kinds:
            self.kinds[key] = Kind()
        return self.kinds[key]

    def forget(self, key: Hashable) -> None:
        self.kinds = {other: kind for other, kind in self.kinds.items() if other != key}

    def decide(self, call: Call, is_outermost: bool = True) -> Replay | Reason:
        kind, step = self.kind(call.kind), self.iterations.open_step
        self._read(kind, call)
        decision = kind.decide(call)
        inquires = is_outermost and self.settings.inquiry and kind.real_calls < _STEPS_FOR_INQUIRY
        is_timed = step is not None and step.timed
        if isinstance(decision, Replay) and (is_timed or inquires or not self.settings.replays):
            return Reason.FORCED
        is_new_worst = is_outermost and self._is_on_worst and not kind.has_run_worst
        if isinstance(decision, Replay) and is_new_worst:
            return Reason.WORST
        is_plain = isinstance(decision, Replay) and is_outermost and not call.has_cache
        if is_plain and kind.settling.wants_real_call(call.sizes, self._pool_share):
            return Reason.UNSETTLED
        return decision

    def _pool_share(self) -> float:
        """How much of its cap a card's pool has taken."""
        cap_bytes = self.settings.card_cap_bytes
        return (self.coverage.gauge.held() or 0) / cap_bytes if cap_bytes else 0.0

    @property
    def _is_on_worst(self) -> bool:
        return any(one.is_on_worst for one in self.feeding)

    def _read(self, kind: Kind, call: Call) -> None:
        now = perf_counter()
        then, turn = self._read_at.get(call.kind, (0.0, -1))
        if turn == self.turn and now - then < self._reading_seconds / _DUTY:
            return
        live = self._live()
        self._reading_seconds = perf_counter() - now
        self._read_at[call.kind] = now, self.turn
        kind.live_bytes = live - call.held_bytes
        settled = kind.live_bytes - call.gradient_bytes
        if turn != self.turn:
            kind.pile.interrupt()
            for other in self.kinds.values():
                other.pile.release_below(settled)
        passing = call.input_bytes + kind.last_output_bytes
        if not call.has_cache:
            kind.pile.read(settled, kind.calls, kind.real_calls, passing)

    def replayed(self, call: Call, replay: Replay) -> None:
        kind = self.kinds[call.kind]
        kind.calls += 1
        kind.last_output_bytes = replay.run.outputs.bytes
        kind.pile.called(None)
        self._is_replayed = True
        if replay.run.sizes != call.sizes and call.keeps_graph:
            self._shapes_replayed.add(call.sizes)
        self.altered.add("calls")
        seconds = _SIMULATED_SECONDS if self.settings.simulated else replay.run.seconds
        seconds *= _TRAINING_PASSES if call.keeps_graph else 1
        self._replayed_seconds += seconds
        CLOCK.called(seconds)
        self._account(kind, kind.unrun_bytes)

    def runs(
        self, call: Call, reason: Reason, is_step: bool = True
    ) -> Callable[[Outputs | None], None]:
        """The call is really made. Give the result its outputs, if they can be made again."""
        kind = self.kinds[call.kind]
        if is_step:
            kind.phase, self._is_real = self.coverage.current.name, True
            self._is_free |= reason is not Reason.FORCED and kind.real_calls < _FREE_CALLS
            CLOCK.called(None)
            self._prepare_for(reason, call)
            kind.settling.runs(call.sizes, self._pool_share(), reason is not Reason.UNSETTLED)
        before, started = self._live(), perf_counter()
        kind.live_bytes = before - call.input_bytes
        was_looking = self.skimmer.is_looking
        self.skimmer.look(False)

        def ended(outputs: Outputs | None) -> None:
            self.skimmer.look(was_looking)
            seconds = perf_counter() - started
            kind.calls += 1
            kind.real_calls += 1
            kind.pile.called(seconds)
            self._account(kind, 0)
            if reason is Reason.UNKNOWN_OUTPUTS:
                for one in self.feeding:
                    one.feed.loading_seconds += seconds
            if outputs is not None:
                kind.last_output_bytes = outputs.bytes
                kept = max(0, self._live() - before - outputs.bytes)
                seconds = min([seconds, *(run.seconds for run in kind.runs)])
                kind.add(Run(call.sizes, kind.state, kind.live_bytes, outputs, kept, seconds))

        return ended

    def _prepare_for(self, reason: Reason, call: Call) -> None:
        self.is_accumulating |= call.keeps_graph and call.gradient_bytes > 0
        kind, is_renewed = self.kinds[call.kind], reason in (Reason.NEW, Reason.FULLER)
        kind.has_run_worst = self._is_on_worst or (kind.has_run_worst and not is_renewed)
        for one in self.feeding:
            one.renewals += is_renewed
            one.feed.is_due |= is_renewed and one.feed.has_met_worst
            # A call larger than any before it, once the worst is out, is taken to be that.
            one.feed.has_met_worst |= reason is Reason.LARGER and bool(one.worst_at)
        # A process that is killed must have said where it was.
        where = self.coverage.current.name, self._is_on_worst
        if where != self._reported:
            self._reported = where
            with self.own_work():
                self.report.write()

    def _account(self, kind: Kind, unrun_bytes: int) -> None:
        phase = self.coverage.current
        is_news = bool(kind.pile.growth_bytes) and not phase.growth_bytes_per_step
        phase.raise_to("growth_bytes_per_step", kind.pile.growth_bytes)
        piled = sum(other.pile.estimate_bytes for other in self.kinds.values())
        phase.raise_to("unrun_bytes", piled + unrun_bytes)
        # Replayed steps can reach the cap before the next report is due.
        if is_news:
            self.report.write()

    # Steps.

    def step_begins(self, step: Step, may_train: bool) -> None:
        self.has_begun = True
        if self._host is not None:
            self._host.start_sampling()
            self._host.take_passing()
        self._site, self._next_site = self._next_site, None
        self._keeps_graph = may_train
        self._is_real = self._is_replayed = self._is_free = False
        self._replayed_seconds = 0.0
        name = self.declared if self.declared not in (None, "train") else None
        name = name or self._phase_at.get(self._site) or self._guess(may_train)
        self._change_phase(name)
        if self._drew:
            self.feeding, self._drew = self._drew, []
        self.feeding = [one for one in self.feeding if not one.is_closed or one.steps < one.handed]
        # An evaluation in the middle of a training pass is no part of it.
        fed = [one for one in self.feeding if name == "train" or not one.trains]
        self._counts = sum(one.step_begins() for one in fed) > 0 or not fed
        is_main = name == "train" or not self.has_trained
        step.timed = is_main and self.iterations.log.timed < (self.settings.steps or 1)
        step.timed |= name == "train" and not self.has_trained
        step.timed &= not self.settings.simulated

    def _guess(self, may_train: bool) -> str:
        if self.is_generating:
            return "generate"
        trains = self.has_trained or self.iterations.expects_training
        return "train" if may_train else "evaluate" if trains else "predict"

    def _change_phase(self, name: str) -> None:
        if name == self.coverage.current.name:
            return
        returns = name in self.coverage.phases and self.coverage.phase(name).steps_run > 0
        self.coverage.enter(name)
        self.iterations.log.idle_since = None
        self.turn += 1
        if returns and name not in self._repeated:
            self._repeated.add(name)
            for kind in self.kinds.values():
                kind.repeats_largest |= kind.phase == name
            for feed in self.feeds.values():
                feed.is_due |= feed.phase == name

    def step_ends(self, step: Step) -> None:
        trains = self.coverage.current.name == "train"
        if self.declared in (None, "train") and step.has_backward != trains:
            self.coverage.correct(self._guess(False) if trains else "train")
        phase = self.coverage.current
        if self._site is not None:
            self._phase_at[self._site] = phase.name
        is_replayed = self.is_replaying
        phase.steps_replayed += self._counts and is_replayed
        phase.steps_run += self._counts and not is_replayed
        if step.has_backward:
            self._replayed_in_a_row = (self._replayed_in_a_row + 1) * is_replayed
        self.has_trained |= step.has_backward
        if step.has_backward and any(not one.is_closed for one in self.feeding):
            self.endings.rest()
        self._describe(step)
        if self._host is not None and not is_replayed and phase.steps_run > 1:
            self._age_heap(self._host.take_passing())
        self._keep_time(not is_replayed and (self._is_free or phase.steps_run <= _FREE_STEPS))

    def _describe(self, step: Step) -> None:
        phase = self.coverage.current
        fed = [one for one in self.feeding if one.steps and (step.has_backward or not one.trains)]
        for one in fed:
            one.trains = step.has_backward
            one.feed.phase = phase.name
            phase.raise_to("batch", one.feed.rows)
            if step.has_backward:
                phase.raise_to("epochs", one.feed.passes)
        if phase.batch is None and step.shapes:
            phase.batch = self.iterations.log.batch_in(step.shapes)

    def _age_heap(self, passing_bytes: int) -> None:
        # The short last batch comes once in a pass, so its blocks do not age the heap as others do.
        if not any(one.steps == one.short_at for one in self.feeding):
            self.passing_bytes = max(self.passing_bytes, passing_bytes)

    def count_replayed_loop(self) -> None:
        """For a replay that stood for many steps, and was part of none."""
        self.coverage.phase(self._guess(False)).steps_replayed += 1
        self._keep_time(False)

    def _keep_time(self, is_free: bool) -> None:
        patience = self._patience
        patience.step_ended(is_free)
        # Skimming to the end leaves no gap, so it is worth as long again.
        if not patience.has_run_out(1 + self.skimmer.is_skimming) or self.has_ended:
            return
        self.is_hurried = True
        self._stopped_at = self._stopped_at or frames.users_line()
        # Ranks would cut their passes at different steps, and wait for each other.
        can_hurry = any(feed.steps for feed in self.feeds.values()) and self.any_rank is None
        if not can_hurry or patience.has_hurried_enough:
            self._stop()
