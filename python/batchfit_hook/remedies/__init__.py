"""Changes that save memory, made to a PyTorch script as it runs, and the facts that choose them.

Each does what the line in src/diagnose/edits.rs does.
"""

from __future__ import annotations

from typing import Any

from ..imports import when_imported
from ..session import Session
from . import arguments
from .models import Models
from .setup import Setup


def install(session: Session) -> None:
    setup = Setup(session)

    def watch(torch: Any) -> None:
        setup.watch(torch)
        arguments.change(setup, torch)
        Models(setup, torch).watch()

    when_imported("torch", watch)
