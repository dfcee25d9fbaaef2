"""How long a rehearsal goes on. Only repeated work is counted."""

from __future__ import annotations

from ..real_time import perf_counter

# After its patience, a rehearsal has this share of it again to get to the end on shortened passes.
_HURRY = 0.5
# A short patience gets more, up to this, since a probe that misses a phase aims badly.
_LEAST_HURRY_SECONDS = 4.0


class Patience:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._spent = 0.0
        self._counted_to: float | None = None

    def step_ended(self, is_free: bool) -> None:
        now = perf_counter()
        self._spent += 0.0 if is_free else now - (self._counted_to or now)
        self._counted_to = now

    def give_back(self, seconds: float) -> None:
        self._spent -= seconds * (self._counted_to is not None)

    def falls_short(self, steps_done: int, steps_total: int) -> bool:
        return self._spent * steps_total > self._seconds * steps_done

    def has_run_out(self, times: int) -> bool:
        return self._spent >= times * self._seconds

    @property
    def has_hurried_enough(self) -> bool:
        hurry = max(_HURRY * self._seconds, min(10 * self._seconds, _LEAST_HURRY_SECONDS))
        return self._spent > self._seconds + hurry
