"""What batchfit asks of the hook, read from the JSON in `BATCHFIT_HOOK`."""

from __future__ import annotations

import json
from typing import NamedTuple


class GuardSettings(NamedTuple):
    """Files under `root` that are older than `since_ns` are protected, except under `allow`."""

    root: str
    since_ns: int
    allow: list[str]


class Settings(NamedTuple):
    """One probe's request. `steps` is None when the script is to run to its end."""

    folder: str
    batch: int
    tracing: bool
    steps: int | None
    device: str
    cap_bytes: int | None
    stop_at_bytes: int | None
    guard: GuardSettings | None

    @property
    def card_cap_bytes(self) -> int | None:
        """The cap on each card, context included, or None when the cap is the host's."""
        return self.cap_bytes if self.device == "cuda" else None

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
        )
