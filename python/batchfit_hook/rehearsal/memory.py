"""Reading the capped memory: how much is held, its peak since a moment, and what is live."""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any, Callable, NamedTuple, Protocol

from ..host import host_memory
from ..real_time import sleep, thread_time

# glibc serves blocks of up to this size from its heap.
LARGEST_BLOCK_BYTES = 32 << 20
_SAMPLE_SECONDS = 0.004
_MOST_DELAY = 0.05
# A float, the commonest thing that a loop keeps in Python's own allocator, with its slot in a list.
_BYTES_IN_BLOCK = 32


class Heap(NamedTuple):
    used_bytes: int = 0
    hole_bytes: int = 0
    # What an earlier step had in the heap beyond this, as when the worst batch is too large for it.
    idle_bytes: int = 0


class Gauge(Protocol):
    def held(self) -> int | None:
        """Resident bytes on the host, reserved bytes on a card."""

    def live(self) -> int | None:
        """What is allocated and not freed. Unlike `held`, it moves only with the script's data."""

    def take_peak(self) -> int | None:
        """The most that was held since this was last called."""


class NoGauge:
    """For a card whose framework gives no counters."""

    def held(self) -> None:
        return None

    live = take_peak = held


class HostGauge:
    """The kernel's high-water mark is exact when it has risen. A lower peak has to be sampled."""

    def __init__(self) -> None:
        self._heap_peak = Heap()
        self._most_in_heap = 0
        self._high_water = 0
        self._sampled = 0
        self._fullest: Any = None
        self._sampler: threading.Thread | None = None

    def held(self) -> int:
        return host_memory().resident_bytes

    def live(self) -> int | None:
        read = _mallinfo()
        if read is None:
            return None
        return _in_use(read()) + sys.getallocatedblocks() * _BYTES_IN_BLOCK

    def take_peak(self) -> int:
        memory = host_memory()
        peak, self._sampled = max(self._sampled, memory.resident_bytes), 0
        if memory.high_water_bytes > self._high_water:
            peak = self._high_water = memory.high_water_bytes
        return peak

    def take_heap_peak(self) -> Heap:
        """The heap at the fullest that it was seen since this was last called."""
        peak, self._heap_peak = self._heap_peak, Heap()
        return peak

    def take_passing(self) -> int:
        """The bytes in blocks of the heap's size that came and went since this was last called.

        Malloc maps such blocks at first, and takes them into its heap as the job goes on.
        """
        read, fullest, self._fullest = _mallinfo(), self._fullest, None
        if read is None or fullest is None:
            return 0
        now = read()
        mapped, maps = fullest.hblkhd - now.hblkhd, fullest.hblks - now.hblks
        small = mapped if 0 < mapped < maps * LARGEST_BLOCK_BYTES else 0
        self._most_in_heap = max(self._most_in_heap, fullest.uordblks + small)
        return int(max(0, fullest.uordblks - now.uordblks) + small)

    def start_sampling(self) -> None:
        if self._sampler is None:
            self._sampler = threading.Thread(target=self._sample, name="batchfit", daemon=True)
            self._sampler.start()

    def _sample(self) -> None:
        read, pause = _mallinfo(), _SAMPLE_SECONDS
        while True:
            sleep(pause)
            try:
                self._sampled = max(self.held(), self._sampled)
                started = thread_time()
                if read is not None:
                    now = read()
                    self._fullest = max(now, self._fullest or now, key=_in_use)
                    idle = max(0, self._most_in_heap - now.uordblks)
                    self._heap_peak = max(Heap(_in_use(now), now.fordblks, idle), self._heap_peak)
                # That walks the free blocks with the heap locked, which the script waits for.
                pause = max(_SAMPLE_SECONDS, (thread_time() - started) / _MOST_DELAY)
            except (MemoryError, OSError):
                # The script is at its limit, and the next sample may do.
                continue


def _in_use(info: Any) -> int:
    return int(info.uordblks + info.hblkhd)


@functools.lru_cache(maxsize=None)
def _mallinfo() -> Callable[[], Any] | None:
    """None where malloc is not glibc's."""
    import ctypes

    libc = ctypes.CDLL(None)
    fields = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    # Before glibc 2.33 the counters wrap at 4 GiB, which spoils one difference in many.
    for name, kind in (("mallinfo2", ctypes.c_size_t), ("mallinfo", ctypes.c_uint)):
        function = getattr(libc, name, None)
        if function is not None:
            layout = {"_fields_": [(field, kind) for field in fields.split()]}
            function.restype = type("Mallinfo", (ctypes.Structure,), layout)
            return function if function().arena else None
    return None
