"""What batchfit asks of the hook, read from the JSON in `BATCHFIT_HOOK`."""

from __future__ import annotations

import json
from typing import NamedTuple


class GuardSettings(NamedTuple):
    """Files under `root` that are older than `since_ns` are protected, except under `allow`."""

    root: str
    since_ns: int
    allow: list[str]


class OverrideSettings(NamedTuple):
    """Whatever opens `path` gets `copy`. How it was first used is written to `mark`."""

    path: str
    copy: str
    mark: str


class Settings(NamedTuple):
    """One probe's request. `steps` is None when the script is to run to its end.

    `scratch` is an empty folder that goes with the probe, and `memo` one that lasts for the run.
    `pool_bytes` is what a framework's pool may take of a card. With `whole_evaluations`, a
    rehearsal shortens only training, and with `full_batches` it leaves out short last batches.
    `inquiry` says when to look for what keeps memory: `at_once`, or `on_growth`.
    """

    folder: str
    batch: int
    tracing: bool
    steps: int | None
    device: str
    cap_bytes: int | None
    stop_at_bytes: int | None
    guard: GuardSettings | None
    rehearse: bool
    whole_evaluations: bool
    full_batches: bool
    scratch: str
    memo: str
    pool_bytes: int | None
    overrides: tuple[OverrideSettings, ...]
    simulated: bool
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
        guard = raw.get("guard")
        return Settings(
            folder=raw["dir"],
            batch=raw["batch"],
            tracing=raw.get("mode") == "trace",
            steps=raw.get("steps"),
            device=raw.get("device", "cpu"),
            cap_bytes=raw.get("cap_bytes"),
            stop_at_bytes=raw.get("stop_at_bytes"),
            guard=guard and GuardSettings(guard["root"], guard["since_ns"], guard.get("allow", [])),
            rehearse=raw.get("rehearse", False),
            whole_evaluations=raw.get("whole_evaluations", False),
            full_batches=raw.get("full_batches", False),
            scratch=raw["scratch"],
            memo=raw["memo"],
            pool_bytes=raw.get("pool_bytes"),
            overrides=tuple(OverrideSettings(**each) for each in raw.get("overrides", [])),
            watching=raw.get("mode") == "watch",
            inquiry=raw.get("inquiry"),
            remedies=tuple(raw.get("remedies", ())),
            simulated=raw.get("simulated", False),
        )
