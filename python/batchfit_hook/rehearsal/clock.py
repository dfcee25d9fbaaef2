"""The time that a script sees, which also counts what its replayed steps would have taken."""

from __future__ import annotations

import gc
import os
import sys
import threading
import time
from collections import Counter
from typing import Any, Callable

from ..imports import when_imported
from ..patching import replace

_CLOCKS = ("time", "monotonic", "perf_counter")


class _Builtin:
    """Like the one that it replaces, and unlike a function, it stays unbound in a class."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.__name__ = self.__qualname__ = name
        self.__module__ = "time"
        self._function = function

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)

    def __reduce__(self) -> str:
        return self.__name__


class Clock:
    """Only the thread that steps sees the difference, so other threads' deadlines hold."""

    def __init__(self) -> None:
        self._ahead = 0.0
        self._thread: int | None = None
        self._skips = False
        # How often each line has slept in this step, and the most in any earlier one.
        self._sleeps: Counter[Any] = Counter()
        self._usual: Counter[Any] = Counter()

    def install(self) -> None:
        for name in _CLOCKS:
            self._shift(name, lambda seconds: seconds)
            self._shift(f"{name}_ns", lambda seconds: int(seconds * 1e9))
        replace(time, "sleep", lambda real: _Builtin("sleep", lambda wait: self._sleep(real, wait)))
        when_imported("datetime", self._shift_dates)
        os.register_at_fork(after_in_child=lambda: self.called(None))

    def called(self, replayed_seconds: float | None) -> None:
        """A model was called: really, or in a replay that stands for so long."""
        self._skips = replayed_seconds is not None
        if replayed_seconds is not None:
            self._thread = threading.get_ident()
            self._ahead += replayed_seconds
        if self._sleeps:
            self._usual |= self._sleeps
            self._sleeps.clear()

    def offset(self) -> float:
        """How much of the time that this thread has seen was skipped."""
        return self._ahead if threading.get_ident() == self._thread else 0.0

    def _shift(self, name: str, unit: Callable[[float], float]) -> None:
        replace(time, name, lambda real: _Builtin(name, lambda: real() + unit(self.offset())))

    def _sleep(self, real: Callable[[float], None], seconds: float) -> None:
        """A line that sleeps more often than in any earlier step is waiting for something."""
        caller = sys._getframe(3)
        line = caller.f_code, caller.f_lasti
        self._sleeps[line] += 1
        is_ours = self._skips and threading.get_ident() == self._thread
        if is_ours and self._sleeps[line] <= self._usual[line]:
            self._ahead += seconds
        else:
            real(seconds)

    def _shift_dates(self, module: Any) -> None:
        """The class is built in, so its methods can be replaced only in its own table."""
        table = gc.get_referents(vars(module.datetime))[0]

        def shifted(method: Any) -> Any:
            def now(kind: Any, *args: Any, **kwargs: Any) -> Any:
                moment, ahead = method(kind, *args, **kwargs), self.offset()
                return moment + module.timedelta(seconds=ahead) if ahead else moment

            return classmethod(now)

        # Python's caches may still point to these.
        self._originals = {name: table[name] for name in ("now", "utcnow")}
        table.update({name: shifted(method) for name, method in self._originals.items()})
        import ctypes

        ctypes.pythonapi.PyType_Modified(ctypes.py_object(module.datetime))


CLOCK = Clock()
