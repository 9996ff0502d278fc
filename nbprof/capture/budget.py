"""An estimate of the memory that the trace will need when it is stopped.

Kineto keeps about 200 bytes for an event while it runs, and expands that several times over at
the stop. Processing time grows in step, at roughly 8 s a gigabyte.
"""

from __future__ import annotations

import mmap
import time
from collections.abc import Callable
from pathlib import Path

from nbprof.capture.line_recorder import SHORTEST_OPERATOR_NS
from nbprof.options import Options

_EVENT_BYTES = 1500
_SHAPES_BYTES = 1600
_ALLOCATIONS_BYTES = 700
_LAUNCH_BYTES = 1500
"""A launch and its kernel."""
_LAUNCHES_PER_OPERATOR = 0.4
_KERNELS_PER_GRAPH = 300
_BOUNDARY_BYTES = 200
"""A line's or a module call's share of nbprof's own logs and their analysis."""

_RUNNING_EVENT_BYTES = 200
_FASTEST_EVENT_NS = 1500
_STATM = Path("/proc/self/statm")


def kineto_budget(
    options: Options, on_gpu: bool, count_operators: Callable[[], int] | None
) -> Budget:
    # Nothing counts Python frames, and some builds of PyTorch do not count operators.
    first = count_operators() if count_operators else 0
    uncounted = _UncountedEvents() if options.stack or not count_operators else None

    def count() -> int:
        counted = count_operators() - first if count_operators else 0
        return max(counted, uncounted.at_most()) if uncounted else counted

    operator_bytes = (
        _EVENT_BYTES
        + options.memory * _ALLOCATIONS_BYTES
        + options.shapes * _SHAPES_BYTES
        + on_gpu * _LAUNCHES_PER_OPERATOR * _LAUNCH_BYTES
    )
    return Budget(options, on_gpu, count, operator_bytes)


class Budget:
    def __init__(
        self,
        options: Options,
        on_gpu: bool,
        count_operators: Callable[[], int],
        operator_bytes: float,
    ) -> None:
        self._limit_bytes = options.limit * 1e6
        self._on_gpu = on_gpu
        self._count_operators, self._operator_bytes = count_operators, operator_bytes
        self._slow_boundaries = 0
        self._last_check: tuple[int, int] | None = None

    def is_spent(self, boundaries: int, graph_replays: int) -> bool:
        """`boundaries` is the number of lines and watched calls so far."""
        self._count_slow_boundaries(boundaries)
        operators = self._count_operators()
        # Other libraries launch kernels with no operator, at least one for each line that does.
        bare_launches = self._on_gpu * max(0, self._slow_boundaries - operators)
        needed = (
            operators * self._operator_bytes
            + (bare_launches + graph_replays * _KERNELS_PER_GRAPH) * _LAUNCH_BYTES
            + self._slow_boundaries * _BOUNDARY_BYTES
        )
        return needed >= self._limit_bytes

    def _count_slow_boundaries(self, boundaries: int) -> None:
        """Lines too quick to call an operator are folded out of the log, and cost nothing."""
        now_ns = time.monotonic_ns()
        last_ns, last_boundaries = self._last_check or (now_ns, boundaries)
        self._last_check = now_ns, boundaries
        if now_ns - last_ns >= (boundaries - last_boundaries) * SHORTEST_OPERATOR_NS:
            self._slow_boundaries += boundaries - last_boundaries


class _UncountedEvents:
    """An upper bound: events take both CPU time and memory, so the smaller figure holds."""

    def __init__(self) -> None:
        self._events = 0
        self._cpu_ns = time.thread_time_ns()
        self._least_resident = _resident_bytes()

    def at_most(self) -> int:
        cpu_ns, self._cpu_ns = self._cpu_ns, time.thread_time_ns()
        self._events += max(0, self._cpu_ns - cpu_ns) // _FASTEST_EVENT_NS
        resident = _resident_bytes()
        if resident is not None and self._least_resident is not None:
            self._least_resident = min(self._least_resident, resident)
            grown = resident - self._least_resident
            self._events = min(self._events, grown // _RUNNING_EVENT_BYTES)
        return self._events


class ResidentEvents:
    """The same for XLA, which works on many threads, and whose compiles and arrays take memory."""

    BYTES_EACH = 1500

    def __init__(self, count_compiles: Callable[[], int]) -> None:
        self._count_compiles = count_compiles
        self._events = 0.0
        self._last = self._reading()

    def at_most(self) -> int:
        last, self._last = self._last, self._reading()
        compiles, cpu_ns, grown = (now - then for now, then in zip(self._last, last, strict=True))
        if not compiles:
            # Arrays come and go, and trace buffers only come: a fall cancels an earlier rise.
            most = cpu_ns / _FASTEST_EVENT_NS
            self._events = max(
                0, self._events + max(-most, min(most, grown / _RUNNING_EVENT_BYTES))
            )
        return int(self._events)

    def _reading(self) -> tuple[int, int, int]:
        return self._count_compiles(), time.process_time_ns(), _resident_bytes() or 0


def _resident_bytes() -> int | None:
    try:
        return int(_STATM.read_bytes().split()[1]) * mmap.PAGESIZE
    except OSError:
        return None
