"""Finding out what holds a PyTorch job's memory, and which line made it, without changing the job.

Nothing here runs an op or enters a mode, so the job computes what it would have.
"""

from __future__ import annotations

from typing import Any

from ..imports import when_imported
from ..session import Session
from .inquiry import Inquiry
from .log import Log
from .pulse import Pulse


def install(session: Session) -> None:
    def watch(torch: Any) -> None:
        pulse = Pulse(session, torch)
        inquiry = Inquiry(session, torch, pulse)
        pulse.listeners.append(inquiry)
        if session.settings.watching:
            pulse.listeners.append(Log(session, pulse, inquiry))
        pulse.watch()

    when_imported("torch", watch)
