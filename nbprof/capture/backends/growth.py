"""Estimating how many events a profiler holds, where nothing counts them.

A trace's buffers only grow, while tensors come and go. So the estimate is the growth of the process
that has lasted, as far as the time and the lines that ran meanwhile could have made it of events.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import psutil

from nbprof import clock

EVENT_BYTES = 1500
"""What an event needs once the trace is stopped."""

_RUNNING_EVENT_BYTES = 200
_FASTEST_EVENT_NS = 1500
_USUAL_EVENTS_PER_BOUNDARY = 10
_SHORTEST_PERIOD_NS = 1_000_000


class _Rise(NamedTuple):
    """Growth between two checks, and the most events that its time and its lines could make."""

    size_bytes: int
    most_by_time: int
    most_by_lines: int

    @property
    def events(self) -> int:
        # Growth that the lines cannot explain is most likely tensors or a library being loaded.
        # It may be one long call's events, though, so it still counts at its face value.
        plausible = max(self.most_by_lines, self.size_bytes // EVENT_BYTES)
        return min(self.size_bytes // _RUNNING_EVENT_BYTES, self.most_by_time, plausible)


class EventsByGrowth:
    def __init__(self, most_per_boundary: int) -> None:
        self._most_per_boundary = most_per_boundary
        self._rises: list[_Rise] = []
        self._events = 0
        self._read_bytes, self._sees_only_the_peak = _memory_gauge()
        self._last = clock.now_ns(), 0, self._read_bytes()

    def estimate(self, boundaries: int, growth_is_explained: bool = False) -> int:
        """The events so far. `boundaries` is the number of lines and watched calls so far."""
        last_ns, last_boundaries, last_bytes = self._last
        if growth_is_explained or clock.now_ns() - last_ns >= _SHORTEST_PERIOD_NS:
            now_ns, _, now_bytes = self._last = clock.now_ns(), boundaries, self._read_bytes()
            if now_bytes > last_bytes:
                by_time = 0 if growth_is_explained else (now_ns - last_ns) // _FASTEST_EVENT_NS
                by_lines = (boundaries - last_boundaries) * self._most_per_boundary
                self._add(_Rise(now_bytes - last_bytes, by_time, by_lines))
            else:
                self._cancel(last_bytes - now_bytes)
        if self._sees_only_the_peak:  # Growth below an earlier peak goes unseen.
            return max(self._events, boundaries * _USUAL_EVENTS_PER_BOUNDARY)
        return self._events

    def _add(self, rise: _Rise) -> None:
        self._rises.append(rise)
        self._events += rise.events

    def _cancel(self, fall_bytes: int) -> None:
        """Take back the latest rises, whose memory is the likeliest to have been freed."""
        while fall_bytes > 0 and self._rises:
            rise = self._rises.pop()
            self._events -= rise.events
            fall_bytes -= rise.size_bytes
            if fall_bytes < 0:
                self._add(rise._replace(size_bytes=-fall_bytes))


def _memory_gauge() -> tuple[Callable[[], int], bool]:
    """A function that reads the process's resident bytes, and whether it gives only their peak."""
    try:
        process = psutil.Process()
        process.memory_info()
    except (OSError, psutil.Error):
        import resource  # psutil fails only on Linux with no /proc, where this is in KiB.

        return lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, True
    return lambda: process.memory_info().rss, False
