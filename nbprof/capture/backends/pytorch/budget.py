"""What a PyTorch trace costs, for the limit."""

from __future__ import annotations

from collections.abc import Callable

from nbprof.capture.backends.budget import LAUNCH_BYTES, Budget
from nbprof.capture.backends.growth import EVENT_BYTES, EventsByGrowth, HeapGrowth
from nbprof.capture.lines.tracker import Tracker
from nbprof.capture.process.other_threads import OtherThreadsTime
from nbprof.options import Options

# What each thing needs at the stop, and while the profiler runs.
_OPERATOR_RUNNING_BYTES = 225
_SHAPES_BYTES, _SHAPES_RUNNING_BYTES = 1400, 290
_ALLOCATIONS_BYTES, _ALLOCATIONS_RUNNING_BYTES = 700, 100
_FRAME_BYTES, _FRAME_RUNNING_BYTES = 1700, 27
_TENSOR_LIST_EXPANSION = 3
_LAUNCHES_PER_OPERATOR = 0.4
_LAUNCHES_PER_BUFFER = 16_000
_FASTEST_LAUNCH_NS = 2500
_KERNELS_PER_GRAPH = 300
_MOST_OPERATORS_PER_BOUNDARY = 1000
_LARGEST_SMALL_TENSOR_BYTES = 16 << 10


class KinetoBudget(Budget):
    """Prices what is counted, and judges the rest by how the heap has grown."""

    def __init__(
        self,
        options: Options,
        on_gpu: bool,
        count_operators: Callable[[], int] | None,
        count_graph_replays: Callable[[], int],
    ) -> None:
        super().__init__(options.limit)
        self._options = options
        self._other_threads = OtherThreadsTime() if on_gpu else None
        self._count_operators, self._count_graph_replays = count_operators, count_graph_replays
        self._operators_before = count_operators() if count_operators else 0
        self._uncounted = None if count_operators else EventsByGrowth(_MOST_OPERATORS_PER_BOUNDARY)
        self._growth = HeapGrowth() if options.shapes or options.stack or on_gpu else None
        self._calls_before: int | None = None
        self._bytes_beyond_tensors = self._last_bytes = self._last_operators = 0
        self._quiet_checks = self._operators_at_check = 0

    def profiler_bytes(self, tracker: Tracker, entries: int) -> float:
        options, growth = self._options, self._growth
        operators = self._count_operators() - self._operators_before if self._count_operators else 0
        if self._uncounted:
            operators = self._uncounted.estimate(entries)
        each_bytes, running_bytes = EVENT_BYTES, _OPERATOR_RUNNING_BYTES
        if options.shapes:
            each_bytes, running_bytes = (
                each_bytes + _SHAPES_BYTES,
                running_bytes + _SHAPES_RUNNING_BYTES,
            )
        if options.memory:
            each_bytes, running_bytes = (
                each_bytes + _ALLOCATIONS_BYTES,
                running_bytes + _ALLOCATIONS_RUNNING_BYTES,
            )
        needed: float = operators * each_bytes
        if growth is None:
            return needed

        calls = tracker.hook.calls if tracker.hook and options.stack else 0
        self._calls_before = calls if self._calls_before is None else self._calls_before
        calls -= self._calls_before
        # With no operator there is no new tensor, and a library's loop passes no boundary.
        self._quiet_checks += options.stack and operators == self._operators_at_check
        self._operators_at_check = operators
        growth.read(entries + (operators + calls) // 100 + self._quiet_checks)
        unexplained_bytes = max(0, growth.gradual_bytes - operators * running_bytes)
        if options.stack:
            # The hook counts the calls of Python functions, and the heap tells of those of C.
            frames = min(
                max(unexplained_bytes // _FRAME_RUNNING_BYTES, calls), 4 * calls + 2 * entries
            )
            frames = max(frames, self._calls_into_c(growth, operators))
            needed += frames * _FRAME_BYTES
            unexplained_bytes = max(0, unexplained_bytes - frames * _FRAME_RUNNING_BYTES)
        if options.shapes:  # Operators that take many tensors, such as cat, record them all.
            needed += unexplained_bytes * _TENSOR_LIST_EXPANSION
        if self._other_threads:
            in_graphs = self._count_graph_replays() * _KERNELS_PER_GRAPH
            counted = operators * _LAUNCHES_PER_OPERATOR + in_graphs
            # Other libraries and threads launch with no operator that we see. That shows only as
            # CUPTI takes more buffers. Tensors can look alike, so ask what could have launched.
            possible = max(0, entries - operators)
            possible += self._other_threads.read_ns() // _FASTEST_LAUNCH_NS
            in_buffers = growth.buffers.count * _LAUNCHES_PER_BUFFER
            needed += max(counted, min(in_buffers, counted + possible)) * LAUNCH_BYTES
        return needed

    def _calls_into_c(self, growth: HeapGrowth, operators: int) -> int:
        """Estimate the calls in a library's loops, from the growth that no operator can explain."""
        if change := growth.gradual_bytes - self._last_bytes:
            tensors_bytes = (operators - self._last_operators) * _LARGEST_SMALL_TENSOR_BYTES
            self._bytes_beyond_tensors = min(
                self._bytes_beyond_tensors + max(0, change - tensors_bytes), growth.gradual_bytes
            )
            self._last_bytes, self._last_operators = growth.gradual_bytes, operators
        return self._bytes_beyond_tensors // _FRAME_RUNNING_BYTES
