"""A watched job's memory by step and phase, in bounded space however long it runs."""

from __future__ import annotations

import collections
import math
import os
import signal
import statistics
import threading
from typing import Any

from .. import frames
from ..patching import shielded
from ..real_time import perf_counter, time
from ..rehearsal.memory import Gauge, HostGauge
from ..session import Session
from ..shapes import tensors_in
from .inquiry import Inquiry
from .pulse import Pulse

_MOST_POINTS = 400
# The share of the time that samples may take, and then the writing of the report.
_DUTY = 1 / 500
_EARLY_STEPS = 4
_WRITE_EVERY_SECONDS = 1.0
# An input is long if it is the largest yet, and this many times the usual.
_LONG = 1.25


class Log:
    def __init__(self, session: Session, pulse: Pulse, inquiry: Inquiry) -> None:
        self._session, self._pulse, self._inquiry = session, pulse, inquiry
        self._host = HostGauge()
        self._pid = os.getpid()
        self._points: list[dict[str, Any]] = []
        self._point_seconds = 0.0
        self._open: dict[str, Any] | None = None
        self._peaks: dict[str, int] = {}
        self._last_phase = "load"
        self._floor_bytes: int | None = None
        self._next_sample = self._next_write = 0.0
        self._inputs: dict[str, collections.deque[Any]] = {}
        self._most_elements: dict[str, int] = {}
        self._batches: dict[str, int] = {}
        session.report.collectors.append(self._collect)
        session.mourners.append(lambda _error: self._sample_the_census())
        is_free = signal.getsignal(signal.SIGURG) is signal.SIG_DFL
        if is_free and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGURG, lambda _number, _frame: shielded(self._when_asked))
            signal.siginterrupt(signal.SIGURG, False)

    @property
    def _gauge(self) -> Gauge:
        return self._session.card_gauge or self._host

    def step_begins(self) -> None:
        pulse, started, self._pid = self._pulse, perf_counter(), os.getpid()
        is_early = pulse.steps[pulse.phase] <= _EARLY_STEPS
        is_news = self._note_input() or is_early
        if not self._points and self._session.card_gauge is None:
            self._inquiry.calibrate(self._inquiry.survey(frames.running()))
        if is_early:
            # The cap on a card follows the context, which grows as kernels load.
            self._session.synchronize()
        if pulse.phase != self._last_phase:
            self._settle()
            self._last_phase = pulse.phase
        self._open = None
        # A job may be over before a sample is due, so each doubling of its steps gets one.
        step = pulse.steps[pulse.phase]
        if is_news or started >= self._next_sample or not step & (step - 1):
            self._sample()
            self._next_sample = started + (perf_counter() - started) * 2 / _DUTY
        if is_news or started >= self._next_write:
            started = perf_counter()
            self._session.report.write()
            self._next_write = started + max(
                _WRITE_EVERY_SECONDS, (perf_counter() - started) / _DUTY
            )

    def at_its_fullest(self) -> None:
        point, pulse = self._open, self._pulse
        if point is not None:
            point["activation_bytes"] = max(0, (self._gauge.live() or 0) - point["live_bytes"])
            point["held_bytes"] = max(point["held_bytes"], self._gauge.held() or 0)
        # Training takes the most, so its census stands.
        is_first = pulse.phase == "train" or "train" not in pulse.steps
        if pulse.steps[pulse.phase] == _EARLY_STEPS - 1 and is_first:
            stack = frames.running()
            survey = self._inquiry.survey(stack)
            self._inquiry.calibrate(survey)
            self._inquiry.report(survey, stack, on_host=False)

    def _when_asked(self) -> None:
        """batchfit asks as memory nears its end, since a kill gives no chance."""
        self._inquiry.at_the_end(frames.running(), on_host=True)
        if self._session.card_gauge is None:
            self._sample_the_census()
        fields = self._session.report.fields
        fields["censuses_asked"] = fields.get("censuses_asked", 0) + 1
        self._session.report.write()

    def _note_input(self) -> bool:
        """Whether what the report says of a long input has changed."""
        pulse, fields = self._pulse, self._session.report.fields
        was_long = fields.pop("long_batch", None) is not None
        if not pulse.shapes:
            return was_long
        shape = max(pulse.shapes, key=math.prod)
        recent = self._inputs.setdefault(pulse.phase, collections.deque(maxlen=31))
        if math.prod(shape) > self._most_elements.get(pulse.phase, 0):
            self._most_elements[pulse.phase] = math.prod(shape)
            self._batches[pulse.phase] = pulse.shapes[0][0]
            usual = statistics.median_low((math.prod(one), one) for one in recent or [shape])
            if len(recent) > 1 and math.prod(shape) >= _LONG * usual[0]:
                source = frames.as_json(pulse.source)
                fields["long_batch"] = {"shape": shape, "usual_shape": usual[1], "source": source}
        recent.append(shape)
        return was_long or "long_batch" in fields

    def _lasting_bytes(self) -> tuple[int, int, int]:
        """Of the weights, of a gradient for each that learns, and of the optimizers' state."""
        where = "cpu" if self._session.card_gauge is None else "cuda"
        weights = {id(one): one for model in self._pulse.models for one in model.parameters()}
        learning = [one for one in weights.values() if one.requires_grad and self._pulse.optimizers]
        states = [list(one.state.values()) for one in self._pulse.optimizers]

        def size(tensors: Any) -> int:
            local = (getattr(one, "_local_tensor", one) for one in tensors)
            return sum(
                one.numel() * one.element_size() for one in local if one.device.type == where
            )

        return size(weights.values()), size(learning), size(tensors_in(states))

    def _sample(self) -> None:
        pulse, gauge = self._pulse, self._gauge
        step, live = pulse.steps.get(pulse.phase, 0), gauge.live() or 0
        weights, gradients, optimizer = self._lasting_bytes()
        loose = live - weights - optimizer
        if step > 1 or self._floor_bytes is not None:
            self._floor_bytes = loose if self._floor_bytes is None else self._floor_bytes
        self._open = {
            "at": time(),
            "phase": pulse.phase,
            "step": step,
            "held_bytes": gauge.held() or 0,
            "live_bytes": live,
            "weight_bytes": weights,
            "gradient_bytes": gradients if pulse.phase == "train" else 0,
            "optimizer_bytes": optimizer,
            "activation_bytes": 0,
            "kept_bytes": 0 if self._floor_bytes is None else max(0, loose - self._floor_bytes),
        }
        points = self._points
        # The newest point always stands, and replaces one that is too close to the point before it.
        if len(points) > 1 and points[-1]["at"] - points[-2]["at"] < self._point_seconds:
            points[-1] = self._open
        else:
            points.append(self._open)
        if len(points) >= _MOST_POINTS:
            self._point_seconds = (points[-1]["at"] - points[0]["at"]) / (_MOST_POINTS // 2)
            pairs = zip(points[:-2:2], points[1:-2:2])
            points[:-2] = [max(pair, key=lambda point: point["held_bytes"]) for pair in pairs]

    def _sample_the_census(self) -> None:
        """In mid-step, only the census that was just taken can tell the kinds apart."""
        self._sample()
        point, self._open = self._points[-1], None
        sizes = dict.fromkeys(("weight", "gradient", "optimizer", "kept", "activation"), 0)
        for row in self._session.report.fields.get("trace", {}).get("live", ()):
            sizes[row["kind"] if row["kind"] in sizes else "activation"] += row["bytes"]
        point.update({f"{kind}_bytes": size for kind, size in sizes.items()})

    def _settle(self) -> None:
        peak = self._gauge.take_peak() or 0
        self._peaks[self._last_phase] = max(peak, self._peaks.get(self._last_phase, 0))

    def _collect(self) -> None:
        pulse = self._pulse
        has_news = pulse.steps or "trace" in self._session.report.fields
        # A loader's worker has a copy of all this.
        if not has_news or os.getpid() != self._pid:
            return
        self._settle()
        lead = "train" if "train" in pulse.steps else pulse.phase
        phases = [
            {
                "name": name,
                "peak_bytes": peak,
                "steps_run": pulse.steps.get(name, 0),
                "batch": self._batches.get(name),
            }
            for name, peak in self._peaks.items()
        ]
        used = getattr(self._session.card_gauge, "used", None)
        if used is not None and self._session.report.fields.get("growth"):
            self._session.report.fields["card_used_bytes"] = used()
        self._session.uses("pytorch")
        self._session.report.fields.update(
            steps=pulse.steps.get(lead, 0),
            seen_batch=self._batches.get(lead),
            seen=["forward", "backward"] if lead == "train" else ["forward"],
            phase=pulse.phase,
            phases=phases,
            points=self._points,
            weights_bytes=self._points[-1]["weight_bytes"] if self._points else None,
        )
