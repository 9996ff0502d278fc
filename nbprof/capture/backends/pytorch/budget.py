"""What a PyTorch trace costs, for the limit."""

from __future__ import annotations

from collections.abc import Callable

from nbprof import clock
from nbprof.capture.backends.budget import EVENT_BYTES, Budget, UncountedEvents
from nbprof.capture.backends.growth import BufferCount, Heap, LastingGrowth
from nbprof.capture.process.other_threads import OtherThreadsTime
from nbprof.options import Options

# What each thing needs at the stop, and while the profiler runs.
_OPERATOR_RUNNING_BYTES = 225
_SHAPES_BYTES, _SHAPES_RUNNING_BYTES = 1400, 290
_ALLOCATIONS_BYTES, _ALLOCATIONS_RUNNING_BYTES = 700, 100
_FRAME_BYTES, _FRAME_RUNNING_BYTES = 1700, 27
_TENSOR_LIST_EXPANSION = 3

_MOST_OPERATORS_PER_ENTRY = 1000
_MOST_FRAMES_PER_CALL, _MOST_FRAMES_PER_ENTRY = 4, 2
_LARGEST_STEP_BYTES, _FASTEST_BYTES_PER_NS = 256 << 10, 0.4
"""Of a running trace's growth."""
_FASTEST_LIST_BYTES_PER_NS = 1.5
"""Recording the shapes of long lists has reached a third of that."""
_LAUNCHES_PER_OPERATOR = 0.4
_LAUNCHES_PER_BUFFER = 16_000
_FASTEST_LAUNCH_NS = 2500
_KERNELS_PER_GRAPH = 300


class KinetoBudget(Budget):
    """Estimates the trace's size from the operator count, plus heap growth for uncounted events."""

    def __init__(
        self,
        options: Options,
        on_gpu: bool,
        count_operators: Callable[[], int] | None,
        count_graph_replays: Callable[[], int],
    ) -> None:
        super().__init__(options.limit)
        self._options = options
        self._count_operators, self._count_graph_replays = count_operators, count_graph_replays
        self._operators_before = count_operators() if count_operators else 0
        self._calls_before: int | None = None
        self._other_threads = OtherThreadsTime() if on_gpu else None
        needs_heap = on_gpu or options.shapes or options.stack or not count_operators
        self._heap = Heap() if needs_heap else None
        heap_bytes = self._heap.read() if self._heap else 0
        self._uncounted = UncountedEvents(heap_bytes, _MOST_OPERATORS_PER_ENTRY)
        self._tensor_lists, self._frames = LastingGrowth(heap_bytes), LastingGrowth(heap_bytes)
        self._buffers = BufferCount(clock.now_ns(), heap_bytes)
        self._at_last_reading = clock.now_ns(), 0, 0, 0
        self._checks_since_reading = 0

    def profiler_bytes(self, entries: int, calls: int) -> float:
        options = self._options
        self._calls_before = calls if self._calls_before is None else self._calls_before
        calls -= self._calls_before
        self._checks_since_reading += 1
        if self._heap and (heap_bytes := self._heap.read_if_due()):
            self._add_reading(heap_bytes, entries, calls)
            self._checks_since_reading = 0
        operators = self._operators
        needed: float = operators * (EVENT_BYTES + options.memory * _ALLOCATIONS_BYTES)
        if options.shapes:  # Operators that take many tensors, such as cat, record them all.
            needed += operators * _SHAPES_BYTES
            needed += self._tensor_lists.trace_bytes * _TENSOR_LIST_EXPANSION
        if options.stack:  # The hook counts the calls of Python functions, but not those of C.
            needed += max(calls, self._frames.trace_bytes // _FRAME_RUNNING_BYTES) * _FRAME_BYTES
        if self._other_threads:
            in_graphs = self._count_graph_replays() * _KERNELS_PER_GRAPH
            counted = operators * _LAUNCHES_PER_OPERATOR + in_graphs
            # Other libraries and threads launch with no operator that we see. That shows only as
            # CUPTI takes more buffers. Tensors can look alike, so ask what could have launched.
            possible = max(0, entries - operators)
            possible += self._other_threads.read_ns() // _FASTEST_LAUNCH_NS
            in_buffers = self._buffers.count * _LAUNCHES_PER_BUFFER
            needed += max(counted, min(in_buffers, counted + possible)) * EVENT_BYTES
        return needed

    @property
    def _operators(self) -> int:
        count = self._count_operators
        return count() - self._operators_before if count else self._uncounted.count

    def _add_reading(self, heap_bytes: int, entries: int, calls: int) -> None:
        options, now_ns = self._options, clock.now_ns()
        self._buffers.add_reading(now_ns, heap_bytes)
        if not self._count_operators:
            self._uncounted.add_reading(heap_bytes, entries)
        last, self._at_last_reading = (
            self._at_last_reading,
            (now_ns, self._operators, entries, calls),
        )
        elapsed_ns, new_operators, new_entries, new_calls = (
            now - then for now, then in zip(self._at_last_reading, last, strict=True)
        )
        heap_bytes -= self._operators * (
            _OPERATOR_RUNNING_BYTES
            + options.shapes * _SHAPES_RUNNING_BYTES
            + options.memory * _ALLOCATIONS_RUNNING_BYTES
        )
        # Tensors make the heap jump, and a trace makes it creep.
        rise_bytes = heap_bytes - self._frames.heap_bytes
        by_time_bytes = int(elapsed_ns * _FASTEST_BYTES_PER_NS) + _LARGEST_STEP_BYTES
        steps = self._checks_since_reading + new_entries + (new_operators + new_calls) // 100
        is_gradual = rise_bytes <= min(steps * _LARGEST_STEP_BYTES, by_time_bytes)
        by_lists_bytes = elapsed_ns * _FASTEST_LIST_BYTES_PER_NS + _LARGEST_STEP_BYTES
        may_be_lists = rise_bytes <= min(steps * _LARGEST_STEP_BYTES, by_lists_bytes)
        self._tensor_lists.add_reading(heap_bytes, rise_bytes if may_be_lists else 0)
        frames = _MOST_FRAMES_PER_CALL * new_calls + _MOST_FRAMES_PER_ENTRY * new_entries
        # A library's loop may call nothing but C, so that the hook sees only the watchdog's polls.
        sees_only_polls = not new_entries and new_calls <= 2 * self._checks_since_reading
        may_be_calls_into_c = not new_operators and (is_gradual or sees_only_polls)
        most_bytes = by_time_bytes if may_be_calls_into_c else frames * _FRAME_RUNNING_BYTES
        self._frames.add_reading(heap_bytes, most_bytes)
