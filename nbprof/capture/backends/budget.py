"""An estimate of the memory that the trace will need when it is stopped.

A profiler keeps about 200 bytes for an event while it runs, and expands that several times over at
the stop. Processing time grows in step, at roughly 8 s a gigabyte.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

from nbprof.capture.lines.tracker import Tracker

LAUNCH_BYTES = 1500
"""A launch and its kernel."""
_ENTRY_BYTES = 200
"""A line's run or a module's call, in nbprof's own logs and their analysis."""


class Budget(ABC):
    def __init__(self, limit_mb: float) -> None:
        self._limit_bytes = limit_mb * 1e6

    def is_spent(self, tracker: Tracker) -> bool:
        runs = sum(len(each.log) for each in tracker.recorders) // 2
        entries = (runs - tracker.untraced_runs if tracker.logs_lines else 0) + len(tracker.modules)
        entries += len(tracker.annotations)
        return self.profiler_bytes(tracker, entries) + entries * _ENTRY_BYTES >= self._limit_bytes

    @abstractmethod
    def profiler_bytes(self, tracker: Tracker, entries: int) -> float:
        """Estimate the framework's part. `entries` is how many nbprof's own logs have gained."""
