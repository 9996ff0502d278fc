"""An estimate of the memory that the trace will need when it is stopped.

Kineto keeps about 200 bytes for an event while it runs, and expands that several times over at
the stop. Processing time grows in step, at roughly 8 s a gigabyte.
"""

from __future__ import annotations

from collections.abc import Callable

from nbprof import clock
from nbprof.capture.growth import EVENT_BYTES, EventsByGrowth
from nbprof.capture.line_recorder import SHORTEST_OPERATOR_NS
from nbprof.options import Options

_SHAPES_BYTES = 1600
_ALLOCATIONS_BYTES = 700
_LAUNCH_BYTES = 1500
"""A launch and its kernel."""
_LAUNCHES_PER_OPERATOR = 0.4
_KERNELS_PER_GRAPH = 300
_BOUNDARY_BYTES = 200
"""A line's or a module call's share of nbprof's own logs and their analysis."""

_MOST_OPERATORS_PER_BOUNDARY = 1000
_MOST_SPANS_PER_BOUNDARY = 10_000
"""For Python frames and XLA's spans, of which one call makes far more than it does operators."""


def kineto_budget(
    options: Options, on_gpu: bool, count_operators: Callable[[], int] | None
) -> Budget:
    # Nothing counts Python frames, and only Linux builds of PyTorch count operators.
    first = count_operators() if count_operators else 0
    most = _MOST_SPANS_PER_BOUNDARY if options.stack else _MOST_OPERATORS_PER_BOUNDARY
    uncounted = EventsByGrowth(most) if options.stack or not count_operators else None

    def count(boundaries: int) -> int:
        counted = count_operators() - first if count_operators else 0
        return max(counted, uncounted.estimate(boundaries)) if uncounted else counted

    operator_bytes = (
        EVENT_BYTES
        + options.memory * _ALLOCATIONS_BYTES
        + options.shapes * _SHAPES_BYTES
        + on_gpu * _LAUNCHES_PER_OPERATOR * _LAUNCH_BYTES
    )
    return Budget(options, on_gpu, count, operator_bytes)


def xla_budget(options: Options, on_gpu: bool, count_compiles: Callable[[], int]) -> Budget:
    events, compiles = EventsByGrowth(_MOST_SPANS_PER_BOUNDARY), count_compiles()

    def count(boundaries: int) -> int:
        nonlocal compiles
        earlier, compiles = compiles, count_compiles()
        return events.estimate(boundaries, growth_is_explained=compiles != earlier)

    return Budget(options, on_gpu, count, EVENT_BYTES)


class Budget:
    def __init__(
        self,
        options: Options,
        on_gpu: bool,
        count_operators: Callable[[int], int],
        operator_bytes: float,
    ) -> None:
        """`count_operators` is given the number of boundaries so far."""
        self._limit_bytes = options.limit * 1e6
        self._on_gpu = on_gpu
        self._count_operators, self._operator_bytes = count_operators, operator_bytes
        self._slow_boundaries = 0
        self._last_check: tuple[int, int] | None = None

    def is_spent(self, boundaries: int, graph_replays: int) -> bool:
        """`boundaries` is the number of lines and watched calls so far."""
        self._count_slow_boundaries(boundaries)
        operators = self._count_operators(self._slow_boundaries)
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
        now_ns = clock.now_ns()
        last_ns, last_boundaries = self._last_check or (now_ns, boundaries)
        self._last_check = now_ns, boundaries
        if now_ns - last_ns >= (boundaries - last_boundaries) * SHORTEST_OPERATOR_NS:
            self._slow_boundaries += boundaries - last_boundaries
