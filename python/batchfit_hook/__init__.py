"""batchfit's side inside a wrapped Python script: it caps, times and traces.

The hook imports no framework. It waits for the script to import one, and wraps that.
"""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Mapping

from .session import Session
from .settings import Settings


@functools.lru_cache(maxsize=None)
def install() -> None:
    """Start the hook, once, if `BATCHFIT_HOOK` asks for it."""
    text = os.environ.get("BATCHFIT_HOOK")
    if text:
        start(Settings.parse(text))


def start(settings: Settings) -> Session:
    session = Session(settings)
    _add(session, {"overrides": settings.overrides, "simulation": settings.simulated})
    _add(session, {"pytorch": True})
    add_probes_own(session)
    others = ("keras", "tensorflow", "jax", "onnxruntime")
    _add(session, dict.fromkeys(others, not settings.watching))
    return session


def add_probes_own(session: Session) -> None:
    """The parts that one probe of a run wants, and another does not."""
    settings = session.settings
    wanted = {
        "pytorch.trace": settings.tracing,
        "inquiry": settings.inquiry,
        "remedies": settings.inquiry == "at_once" or settings.remedies,
    }
    _add(session, wanted)


def _add(session: Session, wanted: Mapping[str, object]) -> None:
    """A part that is not wanted is not loaded, since its code would count in the probe's peak."""
    for name in filter(wanted.get, wanted):
        importlib.import_module(f".{name}", __name__).install(session)
