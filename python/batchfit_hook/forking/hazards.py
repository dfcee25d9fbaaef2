"""What a process may have started that does not survive a fork."""

from __future__ import annotations

import ctypes
import os
import sys

from ..overrides import copies
from ..real_time import sleep
from . import descendants
from .refusal import Refusal

_CUDA_ERROR_NOT_INITIALIZED = 3
# jemalloc, which Arrow brings, looks after its own thread in a fork.
_HARMLESS_THREADS = ("jemalloc_bg_thd",)
# A thread that has been joined stays listed for a moment.
_LOOKS, _LOOK_SECONDS = 20, 0.01


def check() -> None:
    if copies.used:
        raise Refusal("an import has read a file that --set changes")
    if _cuda_has_started():
        raise Refusal("an import has started CUDA")
    if getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None):
        raise Refusal("an import has started JAX's runtime")
    context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    if getattr(context, "_initialized", False):
        raise Refusal("an import has started TensorFlow's runtime")
    if len(sys._current_frames()) > 1:
        raise Refusal("an import has started a thread")
    if descendants.living():
        raise Refusal("an import has started a process")
    if _native_threads() and _threads_outlast_a_fork():
        raise Refusal("an import has started native threads, such as an OpenMP pool")


def _cuda_has_started() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(
        driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_ERROR_NOT_INITIALIZED
    )


def _native_threads() -> bool:
    for thread in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        try:
            with open(f"/proc/self/task/{thread}/comm") as file:
                if file.read().strip() not in _HARMLESS_THREADS:
                    return True
        except OSError:
            continue
    return False


def _threads_outlast_a_fork() -> bool:
    """A library that is ready for forks, as OpenBLAS is, ends its threads just before one."""
    trial = os.fork()
    if trial == 0:
        os._exit(0)
    os.waitpid(trial, 0)
    for _ in range(_LOOKS):
        if not _native_threads():
            return False
        sleep(_LOOK_SECONDS)
    return True
