"""Runs scripts without batchfit, on a card whose other memory is taken by ballast."""

from __future__ import annotations

import ctypes
import importlib
import multiprocessing
import os
import runpy
import sys
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Iterator

# Importing these once spares each run some ten seconds. None of them starts CUDA.
LIBRARIES = ("torch", "torch._dynamo", "transformers.trainer", "lightning")
FORKS = multiprocessing.get_context("fork")
GRANULE = 2 << 20


def _hold(leave_bytes: int, parent: Connection) -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    handle, free, total = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
    statuses = [
        cuda.cuInit(0),
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0),
        cuda.cuCtxSetCurrent(handle),
        cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)),
    ]
    size = ctypes.c_size_t((free.value - leave_bytes) // GRANULE * GRANULE)
    statuses.append(cuda.cuMemAlloc_v2(ctypes.byref(handle), size))
    statuses.append(cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)))
    parent.send((statuses, free.value))
    parent.recv()


@contextmanager
def small_card(size_bytes: int) -> Iterator[int]:
    """Leaves `size_bytes` of the first card free, to within a granule. Gives what is free."""
    ours, theirs = FORKS.Pipe()
    ballast = FORKS.Process(target=_hold, args=(size_bytes, theirs))
    ballast.start()
    theirs.close()
    try:
        statuses, free = ours.recv()
        if any(statuses):
            raise SystemExit(f"the driver would not hold the ballast: statuses {statuses}")
        yield free
    finally:
        ballast.terminate()
        ballast.join()


def preload() -> None:
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    for name in LIBRARIES:
        importlib.import_module(name)


def _run(script: Path, batch: int, log: Path) -> None:
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = [str(script), "--batch-size", str(batch)]
    runpy.run_path(str(script), run_name="__main__")
    sys.modules["torch"].cuda.synchronize()


def outcome(script: Path, batch: int, log: Path) -> str:
    """How the whole script ends, in a new process with a new CUDA context."""
    job = FORKS.Process(target=_run, args=(script, batch, log))
    job.start()
    job.join()
    if job.exitcode == 0:
        return "fits"
    said = log.read_text(errors="replace")
    return "out of memory" if "out of memory" in said or "ALLOC_FAILED" in said else "failed"
