"""Telling a trace's memory from the rest of the heap.

A trace's buffers only grow, while tensors come and go. So only growth that lasts is counted.
"""

from __future__ import annotations

import ctypes
import math
import time
from collections import deque
from collections.abc import Callable

import psutil

from nbprof import clock

_RESTS_PER_READING = 100
"""The pause after a reading of the heap, as a multiple of the time that the reading took."""
_PROBE_BYTES = 256 << 10
_CUPTI_BUFFER_BYTES = 4 << 20
_FASTEST_BUFFER_NS = 30_000_000
_LASTING_NS = 50_000_000


class Heap:
    """Reads the heap's size. That can be slow, since glibc walks its lists of free memory."""

    def __init__(self) -> None:
        self.read = _glibc_gauge() or _resident_gauge()
        self._due_ns = 0

    def read_if_due(self) -> int | None:
        start_ns = clock.now_ns()
        if start_ns < self._due_ns:
            return None
        cpu_start_ns, heap_bytes = time.thread_time_ns(), self.read()
        # Wall time includes any preemption, and CPU time is coarse on Windows.
        taken_ns = min(time.thread_time_ns() - cpu_start_ns, clock.now_ns() - start_ns)
        self._due_ns = start_ns + _RESTS_PER_READING * taken_ns
        return heap_bytes


class LastingGrowth:
    """Adds up the heap's rises, each as far as a trace could have made it, until they are freed."""

    def __init__(self, heap_bytes: int) -> None:
        self.heap_bytes, self.trace_bytes = heap_bytes, 0
        self._rises: list[tuple[int, int]] = []
        """The size of each, and the part of it that counts."""

    def add_reading(self, heap_bytes: int, most_bytes: int) -> None:
        """`most_bytes` is the most that the trace can have grown by since the last reading."""
        change, self.heap_bytes = heap_bytes - self.heap_bytes, heap_bytes
        while change < 0 and self._rises:  # The latest rises are the likeliest to have been freed.
            size, most_bytes = self._rises.pop()
            self.trace_bytes -= most_bytes
            change += size
        if change > 0:
            self._rises.append((change, min(change, most_bytes)))
            self.trace_bytes += min(change, most_bytes)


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


def _glibc_gauge() -> Callable[[], int] | None:
    """Make a function that reads glibc's bytes in use, which reused memory does not hide."""
    try:
        mallinfo = ctypes.PYFUNCTYPE(_Mallinfo)(("mallinfo2", ctypes.CDLL(None)))
    except (AttributeError, OSError, TypeError):
        return None

    def read() -> int:
        info = mallinfo()
        return int(info.uordblks + info.hblkhd)

    before, probe = read(), bytes(_PROBE_BYTES)
    return read if read() - before > len(probe) // 2 else None  # Another allocator may be in use.


class _Mallinfo(ctypes.Structure):
    _names = ("arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks")
    _fields_ = tuple((name, ctypes.c_size_t) for name in (*_names, "fordblks", "keepcost"))


def _resident_gauge() -> Callable[[], int]:
    process = psutil.Process()
    return lambda: process.memory_info().rss
