"""batchfit's side inside a wrapped Python script: it caps, times, traces and guards.

The hook imports no framework. It waits for the script to import one, and wraps that.
"""

from __future__ import annotations

import functools
import os

from . import (
    guard,
    jax_runtime,
    keras_steps,
    onnx_runtime,
    savers,
    tensorflow_runtime,
    torch_cuda,
    torch_ranks,
    torch_steps,
    torch_trace,
)
from .session import Session
from .settings import Settings


@functools.lru_cache(maxsize=None)
def install() -> None:
    """Start the hook, once, if `BATCHFIT_HOOK` asks for it."""
    text = os.environ.get("BATCHFIT_HOOK")
    if not text:
        return
    session = Session(Settings.parse(text))
    if session.settings.guard is not None:
        savers.install(guard.install(session, session.settings.guard))
    torch_cuda.install(session)
    torch_ranks.install(session)
    torch_steps.install(session)
    torch_trace.install(session)
    keras_steps.install(session)
    tensorflow_runtime.install(session)
    jax_runtime.install(session)
    onnx_runtime.install(session)
