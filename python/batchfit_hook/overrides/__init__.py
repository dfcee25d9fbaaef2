"""`--set`: the script gets the changed copy that batchfit has made of one of its files."""

from __future__ import annotations

from ..session import Session
from . import code, opening
from .copies import Copies


def install(session: Session) -> None:
    copies = Copies(lambda: session.settings.overrides)
    opening.install(copies)
    if any(each.path.lower().endswith(".py") for each in session.settings.overrides):
        code.install(copies)
