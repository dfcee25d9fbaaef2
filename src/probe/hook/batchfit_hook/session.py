"""The hook's life in one process: its shared state, and the ways the process ends."""

from __future__ import annotations

import atexit
import os
import sys
from typing import Any, Callable, NoReturn

from .failures import out_of_memory_text
from .host import DataLimit
from .imports import when_imported
from .iterations import Iterations
from .patching import Args, Kwargs, Leave, after, around, shielded
from .report import Report
from .settings import Settings

# The first steps are reported one by one, since a process near the cap is killed during them.
_EARLY_STEPS = 8
_POOLS = ("multiprocessing.pool", "concurrent.futures.process", "loky.process_executor")


class Session:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.report = Report(settings.folder)
        self.report.collectors.append(lambda: self.report.fields.update(self.iterations.fields()))
        self.data_limit = DataLimit(settings)
        # Each waits for the work that one framework has queued on its cards.
        self.synchronizers: list[Callable[[], None]] = []
        # Run before the hook stops the script, and told whether it stops in the middle of a step.
        self.farewells: list[Callable[[bool], None]] = []
        self._begin()
        os.register_at_fork(after_in_child=self._begin)
        atexit.register(shielded, self._at_exit)
        around(sys, "excepthook", lambda args, _kwargs: self._failed(args[1]))
        when_imported("multiprocessing.process", self._watch_children)

    def _begin(self) -> None:
        self.report.clear()
        self.iterations = Iterations(self.settings.batch, self.settings.steps, self._on_step)
        # True inside a timed call. It covers every thread, as autograd and DataParallel use others.
        self.busy = False
        self._weights: dict[int, int] = {}

    def uses(self, framework: str) -> None:
        """Name the framework at work. Keras outranks the backend it runs on."""
        if framework == "keras" or "framework" not in self.report.fields:
            self.report.fields["framework"] = framework

    def add_weights(self, bytes_by_id: dict[int, int]) -> None:
        self._weights.update(bytes_by_id)
        self.report.fields["weights_bytes"] = sum(self._weights.values())

    @property
    def warming_up(self) -> bool:
        return self.iterations.log.count < _EARLY_STEPS

    def synchronize(self) -> None:
        for wait in self.synchronizers:
            wait()

    def occupy(self, on_return: Callable[[Any], None]) -> Leave:
        """Mark the start of a timed call. If the call raises, its step does not count."""
        self.busy = True

        def leave(result: Any, returned: bool) -> None:
            self.busy = False
            if returned:
                on_return(result)
            else:
                self.iterations.abandon()

        return leave

    def untimed(self, _args: Args, _kwargs: Kwargs) -> Leave | None:
        """Wraps a call whose passes through a model are not steps."""
        return None if self.busy else self.occupy(lambda _result: None)

    def stop(self, mid_step: bool = False) -> NoReturn:
        """End the script with success, running none of its own code."""
        shielded(self.data_limit.lift)
        self.report.fields["stopped"] = True
        self.report.write()
        for farewell in self.farewells:
            shielded(farewell, mid_step)
        self.exit(0)

    def exit(self, status: int) -> NoReturn:
        try:
            for stream in (sys.stdout, sys.stderr):
                shielded(lambda stream: stream.flush(), stream)
            _end_children()
        finally:
            # Also when a signal handler raises, as a loader's does on seeing its workers die.
            os._exit(status)

    def _on_step(self, enough: bool) -> None:
        if enough and not _is_pool_worker():
            self.stop()
        if self.warming_up:
            self.report.write()
        else:
            self.report.write_if_due()

    def _failed(self, error: BaseException) -> None:
        self.data_limit.lift()
        text = out_of_memory_text(error)
        if text is not None:
            self.report.fields["out_of_memory"] = text
        self.report.write()

    def _at_exit(self) -> None:
        # Found here too, because the script may have replaced `sys.excepthook`.
        error = getattr(sys, "last_value", None)
        if error is not None:
            self._failed(error)
            return
        self.data_limit.lift()
        self.iterations.finish(may_stop=False)
        self.report.write()

    def _watch_children(self, process: Any) -> None:
        """A `multiprocessing` child leaves without running `atexit`."""
        after(process.BaseProcess, "_bootstrap", lambda _args: self._at_exit())


def _is_pool_worker() -> bool:
    """A pool would replace a worker that left, or report it as a crash."""
    module = sys.modules.get("multiprocessing.process")
    target = module and getattr(module.current_process(), "_target", None)
    return str(getattr(target, "__module__", "")).endswith(_POOLS)


def _end_children() -> None:
    """Loader workers would otherwise linger, and complain that their parent has gone.

    They are killed outright, because a forked child inherits any handler that saves on SIGTERM.
    """
    module = sys.modules.get("multiprocessing.process")
    for child in module.active_children() if module else []:
        child.kill()
