"""The real clocks, for the hook's own use. A rehearsal replaces those of `time`."""

from time import monotonic, perf_counter, process_time, sleep, thread_time, time

__all__ = ["monotonic", "perf_counter", "process_time", "sleep", "thread_time", "time"]
