"""When to look closely: once memory has risen, and when it runs out."""

from __future__ import annotations

import collections
import os
import re
from typing import Any

from .. import frames
from ..frames import Stack
from ..host import host_memory
from ..real_time import perf_counter
from ..rehearsal.memory import HostGauge
from ..session import Session
from . import census, growth
from .growth import Moment
from .pulse import Pulse
from .survey import Survey

# A rise of this much, and of a hundredth, is looked into. A look that finds nothing doubles it.
_LEAST_RISE_BYTES = 32 << 20
_DETAILED_STEPS = 2
# The first step makes the optimizer's state and the libraries' workspaces.
_FIRST_STEADY_STEP = 2
# Reading the counters may take this share of the time.
_DUTY = 1 / 1000
_YOUNG_STEPS = 4096
_HOST_REQUEST = re.compile(r"tried to allocate (\d+) bytes")


class _Rise:
    """How far one reading has come from its lowest."""

    def __init__(self) -> None:
        # The reading, and its step.
        self._lowest: tuple[int, int] | None = None
        self._needed = _LEAST_RISE_BYTES
        self.bytes_per_step = 0

    def is_notable(self, reading: int, step: int) -> bool:
        lowest, since = self._lowest = min((reading, step), self._lowest or (reading, step))
        self.bytes_per_step = (reading - lowest) // max(1, step - since)
        if reading - lowest < max(self._needed, reading // 100):
            return False
        self._needed = 2 * (reading - lowest)
        return True


class Inquiry:
    def __init__(self, session: Session, torch: Any, pulse: Pulse) -> None:
        self._session, self._torch, self._pulse = session, torch, pulse
        self._host = HostGauge()
        self._pid = os.getpid()
        # By phase and memory.
        self._rises: dict[tuple[str, str], _Rise] = collections.defaultdict(_Rise)
        # What malloc has handed out to other things than tensors.
        self._untracked_bytes: int | None = None
        self._baselines: dict[str, Moment] = {}
        self._found: dict[str, list[dict[str, Any]]] = {}
        self._steps_left = 0
        self._next_reading = 0.0
        self._numbers = collections.deque([0, 0], 2)
        session.report.collectors.append(self._collect)
        session.mourners.append(self._on_refusal)
        session.farewells.append(lambda _mid_step: self._conclude(self.survey(frames.running())))

    def step_begins(self) -> None:
        pulse, self._pid = self._pulse, os.getpid()
        self._numbers.append(pulse.origins.next_number())
        if pulse.steps_in_a_row == 1:
            self._stop_looking()
            # What an evaluation has gathered is gone by the next.
            if pulse.phase != "train":
                self._baselines.pop(pulse.phase, None)
        elif self._steps_left:
            self._steps_left -= 1
            if not self._steps_left:
                self._stop_looking()
                self._conclude(self.survey(frames.running()))
        elif pulse.steps_in_a_row >= _FIRST_STEADY_STEP and self._is_called_for():
            if pulse.phase not in self._baselines:
                self._baselines[pulse.phase] = self._moment(self.survey(frames.running()))
            self._steps_left = _DETAILED_STEPS
            pulse.origins.begin_detail()

    def at_its_fullest(self) -> None:
        pass

    def survey(self, stack: Stack) -> Survey:
        return Survey(self._torch, self._pulse.origins, self._pulse.names, stack)

    def calibrate(self, survey: Survey) -> None:
        """Only between calls: within one, a tensor that is in no variable would be missed."""
        listed = sum(row.bytes for row in survey.rows.values() if row.where == "cpu")
        self._untracked_bytes = (self._host.live() or 0) - listed

    def _is_called_for(self) -> bool:
        pulse, started = self._pulse, perf_counter()
        if self._found.get(pulse.phase):
            return False
        if self._session.settings.inquiry == "at_once":
            return pulse.phase not in self._baselines
        # A pile can fill a card in a second, so a young phase is read at each quarter more.
        age = pulse.steps_in_a_row if pulse.steps[pulse.phase] < _YOUNG_STEPS else 0
        if started < self._next_reading and (not age or age % (1 << max(0, age.bit_length() - 3))):
            return False
        card, step = self._session.card_gauge, pulse.steps[pulse.phase]
        readings = {"host": host_memory().resident_bytes, "device": card.live() if card else None}
        self._next_reading = started + (perf_counter() - started) / _DUTY
        rises = {name: self._rises[pulse.phase, name] for name in readings}
        return sum(rises[name].is_notable(size or 0, step) for name, size in readings.items()) > 0

    def _stop_looking(self) -> None:
        self._steps_left = 0
        if self._pulse.origins.is_detailed:
            self._pulse.origins.end_detail()

    def _moment(self, survey: Survey) -> Moment:
        pulse = self._pulse
        step, number = pulse.steps.get(pulse.phase, 0), pulse.origins.next_number()
        return Moment(pulse.phase, step, number, self._host.live() or 0, survey.holders)

    def _growth(self) -> list[dict[str, Any]]:
        return [row for rows in self._found.values() for row in rows]

    def _collect(self) -> None:
        if self._found and os.getpid() == self._pid:
            steps = self._pulse.steps
            rows = [{**row, "step": steps[row["phase"]]} for row in self._growth()]
            self._session.report.fields["growth"] = rows

    def _conclude(self, survey: Survey) -> None:
        pulse, now = self._pulse, self._moment(survey)
        first = now.step - pulse.steps_in_a_row + 1
        start = now._replace(step=first, number=self._numbers[0], holders=None)
        before = self._baselines.get(now.phase, start)
        rows = growth.between(before if before.step < now.step else start, now, pulse.origins)
        if rows and not self._found.get(now.phase):
            for row in rows:
                row["source"] = row["source"] or frames.as_json(pulse.source)
                # Holes in the heap can cost more than the tensors do.
                seen = self._rises[now.phase, row["memory"]].bytes_per_step
                row["peak_bytes_per_step"] = max(row["peak_bytes_per_step"], seen)
            self._found[now.phase] = rows
            self._session.report.write()

    def _on_refusal(self, error: BaseException) -> None:
        self._stop_looking()
        stack = frames.unwound(error.__traceback__)
        stack += [one for one in frames.running() if not stack or one[0] is not stack[-1][0]]
        asked = _HOST_REQUEST.search(str(error))
        pool = self._session.report.fields.get("pool") or {}
        on_host = asked is not None or isinstance(error, MemoryError)
        self.at_the_end(stack, on_host, int(asked[1]) if asked else pool.get("requested_bytes"))

    def at_the_end(self, stack: Stack, on_host: bool, request_bytes: int | None = None) -> None:
        survey = self.survey(stack)
        self._conclude(survey)
        # A trace of every op has a census of its own.
        if not self._session.settings.tracing:
            self.report(survey, stack, on_host, request_bytes)

    def report(
        self, survey: Survey, stack: Stack, on_host: bool, request_bytes: int | None = None
    ) -> None:
        card = None if on_host else self._session.card_gauge
        where = "cuda" if card else "cpu"
        rows = [row for row in survey.rows.values() if row.where == where]
        listed, live = sum(row.bytes for row in rows), (card or self._host).live() or 0
        if card is None:
            live = listed if self._untracked_bytes is None else live - self._untracked_bytes
        source = next((frames.source_of(*one) for one in stack if frames.is_own(one[0])), None)
        at = {"source": frames.as_json(source), "module": self._innermost_module(stack)}
        self._session.report.fields["trace"] = {
            "request": request_bytes and {"bytes": request_bytes, "kind": "activation", **at},
            "refused": bool(request_bytes),
            "live": census.grouped(rows, self._growth()),
            "live_bytes": max(listed, live),
            "timeline": [],
            "resident_bytes": (card or self._host).held() or 0,
            "source": at["source"],
        }

    def _innermost_module(self, stack: Stack) -> str | None:
        for frame, _ in stack:
            if frame.f_code.co_name == "_call_impl":
                return self._pulse.names.of(frames.variables(frame).get("self"))
        return None
