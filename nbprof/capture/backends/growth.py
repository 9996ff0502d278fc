"""Estimating how many events a profiler holds, where nothing counts them.

A trace's buffers only grow, while tensors come and go. So the estimate is the growth of the process
that has lasted, as far as the time and the lines that ran meanwhile could have made it of events.
"""

from __future__ import annotations

import ctypes
import math
from collections import deque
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
_LARGEST_GRADUAL_BYTES = 256 << 10
_FASTEST_GROWTH = 0.4
"""Of a trace, in bytes a nanosecond."""
_CUPTI_BUFFER_BYTES = 4 << 20
_FASTEST_BUFFER_NS = 30_000_000
_LASTING_NS = 50_000_000
_RESTS_PER_READING = 100
"""The pause after a reading of the heap, as a multiple of the time that the reading took."""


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
        """Estimate the events so far. `boundaries` counts the lines and watched calls."""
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


class BufferCount:
    """Counts the buffers that CUPTI has taken for its records, as steps of their size in the heap.

    It follows the lowest recent reading, so that short-lived tensors hide no step.
    """

    def __init__(self, now_ns: int, heap_bytes: int) -> None:
        self.count = 0
        self._recent = deque([(now_ns, heap_bytes)])
        self._floor_bytes = heap_bytes

    def add_reading(self, now_ns: int, heap_bytes: int) -> None:
        recent = self._recent
        most = 1 + (now_ns - recent[-1][0]) // _FASTEST_BUFFER_NS
        recent.append((now_ns, heap_bytes))
        while now_ns - recent[0][0] > _LASTING_NS:
            recent.popleft()
        floor_bytes = min(each for _, each in recent)
        change, self._floor_bytes = floor_bytes - self._floor_bytes, floor_bytes
        buffers = round(size := abs(change) / _CUPTI_BUFFER_BYTES)
        # Other allocations may add to a step. A fall undoes a rise that was a tensor after all.
        if size > buffers - 0.1 and buffers <= most:
            self.count = max(0, self.count + int(math.copysign(buffers, change)))


class HeapGrowth:
    """Tells the heap's gradual growth, which may be a trace's, from the steps that tensors make."""

    def __init__(self) -> None:
        self.gradual_bytes = 0
        self._sudden_bytes = 0
        self._read_bytes = _heap_gauge() or _memory_gauge()[0]
        self._due_ns = self._read_ns = clock.now_ns()
        self._boundaries, self._bytes = 0, self._read_bytes()
        self.buffers = BufferCount(self._read_ns, self._bytes)

    def read(self, boundaries: int) -> None:
        """Look again, unless that would take too much of the time."""
        start_ns = clock.now_ns()
        if start_ns < self._due_ns:
            return
        now_bytes = self._read_bytes()
        self._due_ns = start_ns + _RESTS_PER_READING * (clock.now_ns() - start_ns)
        change, steps = now_bytes - self._bytes, boundaries - self._boundaries + 1
        self._bytes, self._boundaries = now_bytes, boundaries
        self.buffers.add_reading(start_ns, now_bytes)
        if (
            0
            < change
            <= min(
                steps * _LARGEST_GRADUAL_BYTES,
                _FASTEST_GROWTH * (start_ns - self._read_ns) + _LARGEST_GRADUAL_BYTES,
            )
        ):
            self.gradual_bytes += change
        else:  # What is freed is taken to be tensors, as far as any were made.
            self._sudden_bytes += change
            self.gradual_bytes = max(0, self.gradual_bytes + min(0, self._sudden_bytes))
            self._sudden_bytes = max(0, self._sudden_bytes)
        self._read_ns = start_ns


def _heap_gauge() -> Callable[[], int] | None:
    """Make a function that reads glibc's bytes in use, which reused memory does not hide."""
    try:
        mallinfo = ctypes.PYFUNCTYPE(_Mallinfo)(("mallinfo2", ctypes.CDLL(None)))
    except (AttributeError, OSError, TypeError):
        return None

    def read() -> int:
        info = mallinfo()
        return int(info.uordblks + info.hblkhd)

    before, probe = read(), bytes(_LARGEST_GRADUAL_BYTES)
    return read if read() - before > len(probe) // 2 else None  # Another allocator may be in use.


class _Mallinfo(ctypes.Structure):
    _names = ("arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks")
    _fields_ = tuple((name, ctypes.c_size_t) for name in (*_names, "fordblks", "keepcost"))


def _memory_gauge() -> tuple[Callable[[], int], bool]:
    """Make a function that reads the resident bytes, and say whether it gives only their peak."""
    try:
        process = psutil.Process()
        process.memory_info()
    except (OSError, psutil.Error):
        import resource  # psutil fails only on Linux with no /proc, where this is in KiB.

        return lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, True
    return lambda: process.memory_info().rss, False
