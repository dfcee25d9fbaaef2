"""PyTorch, and the libraries that are built on it."""

from __future__ import annotations

from typing import Any

from ..imports import when_imported
from ..session import Session
from . import cuda, generation, kernels, lightning, loaders, pipelines, ranks, saving, trainer
from .steps import Steps


def install(session: Session) -> None:
    cuda.install(session)
    if session.settings.watching:
        return
    peers = ranks.install(session)

    def watch(torch: Any) -> None:
        steps = Steps(session, torch)
        steps.watch()
        peers.replays = steps.replays
        if session.settings.rehearses:
            for part in (generation, lightning, pipelines, saving):
                part.install(session, steps.replays)

    when_imported("torch", watch)
    if session.settings.rehearses:
        for part in (loaders, trainer, kernels):
            part.install(session)
