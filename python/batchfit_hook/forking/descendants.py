"""A probe's processes, which the server keeps as batchfit's keeper keeps a fresh probe's."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
from typing import Callable

from ..real_time import sleep
from .refusal import Refusal

# From prctl(2).
_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36
_LOOK_SECONDS = 0.01
_DYING_SECONDS = 0.002


def _prctl(option: int, value: int) -> bool:
    return bool(ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))) == 0)


def adopt_orphans() -> None:
    if not _prctl(_SET_CHILD_SUBREAPER, 1):
        raise Refusal("this kernel has no subreapers")


def become_first() -> None:
    """Call it in a probe's first process. One that signals its own group then spares the server."""
    os.setpgid(0, 0)
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    # Some sandboxes refuse this, and the cap holds without it.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def living() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb", 0) as file:
            _state, parent, _ = file.read().rpartition(b")")[2].split(None, 2)
            children.setdefault(int(parent), []).append(int(name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def watch(first: int, called_off: Callable[[float], bool]) -> dict[str, int]:
    """Wait for every descendant. They are killed once `first` has ended, or when called off."""
    status, largest_kib, ending = int(signal.SIGKILL), 0, False
    while True:
        try:
            pid, ended, usage = os.wait4(-1, os.WNOHANG)
        except ChildProcessError:
            return {"status": status, "largest_resident_bytes": largest_kib * 1024}
        if pid:
            largest_kib = max(largest_kib, usage.ru_maxrss)
            if pid == first:
                status, ending = ended, True
        elif ending:
            for pid in living():
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            sleep(_DYING_SECONDS)
        else:
            ending = called_off(_LOOK_SECONDS)
