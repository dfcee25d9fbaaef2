"""What batchfit asks of the hook, read from the JSON in `BATCHFIT_HOOK`."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

WORLD_VARIABLE = "BATCHFIT_WORLD_SIZE"


def world_size() -> int | None:
    """How many ranks this process stands for on a simulated card, if several."""
    return int(os.environ[WORLD_VARIABLE]) if WORLD_VARIABLE in os.environ else None


class OverrideSettings(NamedTuple):
    """Whatever opens `path` gets `copy`. How it was first used is written to `mark`."""

    path: str
    copy: str
    mark: str


class Settings(NamedTuple):
    """One probe's request. `steps` is None when the script is to run to its end.

    `memo` is a folder that lasts for the run.
    `pool_bytes` is what a framework's pool may take of a card. A rehearsal `replays` repeated
    calls for `patience_seconds`, and `chooses_batches`. With `full_batches` it drops short ones.
    `others_bytes` is what was in use on each card before the probe, by its UUID.
    `inquiry` says when to look for what keeps memory: `at_once`, or `on_growth`.
    """

    folder: str
    batch: int
    tracing: bool
    steps: int | None
    device: str
    cap_bytes: int | None
    stop_at_bytes: int | None
    rehearse: bool
    replays: bool
    chooses_batches: bool
    patience_seconds: float
    full_batches: bool
    memo: str
    pool_bytes: int | None
    others_bytes: dict[str, int]
    overrides: tuple[OverrideSettings, ...]
    simulated: bool
    trusts_masks: bool
    lists_blocks: bool
    watching: bool
    inquiry: str | None
    remedies: tuple[str, ...]

    @property
    def card_cap_bytes(self) -> int | None:
        """The cap on each card, context included, or None when the cap is the host's."""
        return self.cap_bytes if self.device == "cuda" else None

    @property
    def rehearses(self) -> bool:
        return self.rehearse and self.steps is not None

    @staticmethod
    def parse(text: str) -> Settings:
        raw = json.loads(text)
        return Settings(
            folder=raw["dir"],
            batch=raw["batch"],
            tracing=raw.get("mode") == "trace",
            steps=raw.get("steps"),
            device=raw.get("device", "cpu"),
            cap_bytes=raw.get("cap_bytes"),
            stop_at_bytes=raw.get("stop_at_bytes"),
            rehearse=raw.get("rehearse", False),
            replays=raw.get("replays", True),
            chooses_batches=raw.get("chooses_batches", True),
            patience_seconds=raw.get("patience_seconds", 60.0),
            full_batches=raw.get("full_batches", False),
            memo=raw["memo"],
            pool_bytes=raw.get("pool_bytes"),
            others_bytes=raw.get("others_bytes", {}),
            overrides=tuple(OverrideSettings(**each) for each in raw.get("overrides", [])),
            watching=raw.get("mode") == "watch",
            inquiry=raw.get("inquiry"),
            remedies=tuple(raw.get("remedies", ())),
            simulated=raw.get("simulated", False),
            lists_blocks=raw.get("lists_blocks", False),
            trusts_masks=raw.get("trusts_masks", False),
        )
