"""An estimate of the memory that the trace will need when it is stopped.

A profiler keeps about 200 bytes for an event while it runs, and expands that several times over at
the stop. Processing time grows in step, at roughly 8 s a gigabyte.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

from nbprof import clock
from nbprof.capture.backends.growth import LastingGrowth

EVENT_BYTES = 1500
"""An operator, a span, or a launch with its kernel."""
_ENTRY_BYTES = 200
_RUNNING_EVENT_BYTES = 200
_FASTEST_EVENT_NS = 1500


class Budget(ABC):
    """`entries` counts the runs of lines and the spans that nbprof has logged while tracing.

    `calls` counts the calls of Python functions that the hook has seen.
    """

    def __init__(self, limit_mb: float) -> None:
        self._limit_bytes = limit_mb * 1e6

    def is_spent(self, entries: int, calls: int) -> bool:
        return self.profiler_bytes(entries, calls) + entries * _ENTRY_BYTES >= self._limit_bytes

    @abstractmethod
    def profiler_bytes(self, entries: int, calls: int) -> float:
        """Estimate the framework's part."""


class UncountedEvents:
    """Estimates a profiler's events from the heap's growth, where nothing counts them."""

    def __init__(self, heap_bytes: int, most_per_entry: int) -> None:
        self._growth, self._most_per_entry = LastingGrowth(heap_bytes), most_per_entry
        self._last_ns, self._last_entries = clock.now_ns(), 0

    @property
    def count(self) -> int:
        return self._growth.trace_bytes // _RUNNING_EVENT_BYTES

    def add_reading(self, heap_bytes: int, entries: int, is_explained: bool = False) -> None:
        """`is_explained` says that any growth since the last reading is not the trace's."""
        now_ns = clock.now_ns()
        by_time = 0 if is_explained else (now_ns - self._last_ns) // _FASTEST_EVENT_NS
        by_entries = (entries - self._last_entries) * self._most_per_entry
        # Growth that the entries cannot explain is most likely tensors or a library being loaded.
        # It may be one long call's events, though, so it still counts at its face value.
        at_face_value = (heap_bytes - self._growth.heap_bytes) // EVENT_BYTES
        most_events = min(by_time, max(by_entries, at_face_value))
        self._growth.add_reading(heap_bytes, most_events * _RUNNING_EVENT_BYTES)
        self._last_ns, self._last_entries = now_ns, entries
