"""An estimate of the memory that the trace will need when it is stopped.

A profiler keeps about 200 bytes for an event while it runs, and expands that several times over at
the stop. Processing time grows in step, at roughly 8 s a gigabyte.
"""

from __future__ import annotations

from collections.abc import Callable

from nbprof import clock
from nbprof.capture.python.line_recorder import SHORTEST_OPERATOR_NS

LAUNCH_BYTES = 1500
"""A launch and its kernel."""
_BOUNDARY_BYTES = 200
"""A line's or a module call's share of nbprof's own logs and their analysis."""


class Budget:
    def __init__(
        self,
        limit_mb: float,
        on_gpu: bool,
        count_operators: Callable[[int], int],
        operator_bytes: float,
        count_graph_kernels: Callable[[], int] = lambda: 0,
    ) -> None:
        """`count_operators` is given the number of boundaries so far."""
        self._limit_bytes = limit_mb * 1e6
        self._on_gpu = on_gpu
        self._count_operators, self._operator_bytes = count_operators, operator_bytes
        self._count_graph_kernels = count_graph_kernels
        self._slow_boundaries = 0
        self._last_check: tuple[int, int] | None = None

    def is_spent(self, boundaries: int) -> bool:
        """`boundaries` is the number of lines and watched calls so far."""
        self._count_slow_boundaries(boundaries)
        operators = self._count_operators(self._slow_boundaries)
        # Other libraries launch kernels with no operator, at least one for each line that does.
        bare_launches = max(0, self._slow_boundaries - operators) if self._on_gpu else 0
        needed = (
            operators * self._operator_bytes
            + (bare_launches + self._count_graph_kernels()) * LAUNCH_BYTES
            + self._slow_boundaries * _BOUNDARY_BYTES
        )
        return needed >= self._limit_bytes

    def _count_slow_boundaries(self, boundaries: int) -> None:
        """Leave out lines too quick to call an operator, which are folded out of the log."""
        now_ns = clock.now_ns()
        last_ns, last_boundaries = self._last_check or (now_ns, boundaries)
        self._last_check = now_ns, boundaries
        if now_ns - last_ns >= (boundaries - last_boundaries) * SHORTEST_OPERATOR_NS:
            self._slow_boundaries += boundaries - last_boundaries
