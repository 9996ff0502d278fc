"""What a PyTorch trace costs, for the limit."""

from __future__ import annotations

from collections.abc import Callable

from nbprof.capture.backends.budget import LAUNCH_BYTES, Budget
from nbprof.capture.backends.growth import EVENT_BYTES, EventsByGrowth
from nbprof.options import Options

_SHAPES_BYTES = 1600
_ALLOCATIONS_BYTES = 700
_LAUNCHES_PER_OPERATOR = 0.4
_KERNELS_PER_GRAPH = 300
_MOST_OPERATORS_PER_BOUNDARY = 1000
_MOST_FRAMES_PER_BOUNDARY = 10_000


def kineto_budget(
    options: Options,
    on_gpu: bool,
    count_operators: Callable[[], int] | None,
    count_graph_replays: Callable[[], int],
) -> Budget:
    # Nothing counts Python frames, and only Linux builds of PyTorch count operators.
    first = count_operators() if count_operators else 0
    most = _MOST_FRAMES_PER_BOUNDARY if options.stack else _MOST_OPERATORS_PER_BOUNDARY
    uncounted = EventsByGrowth(most) if options.stack or not count_operators else None

    def count(boundaries: int) -> int:
        counted = count_operators() - first if count_operators else 0
        return max(counted, uncounted.estimate(boundaries)) if uncounted else counted

    operator_bytes = (
        EVENT_BYTES
        + (_ALLOCATIONS_BYTES if options.memory else 0)
        + (_SHAPES_BYTES if options.shapes else 0)
        + (_LAUNCHES_PER_OPERATOR * LAUNCH_BYTES if on_gpu else 0)
    )
    return Budget(
        options.limit,
        on_gpu,
        count,
        operator_bytes,
        lambda: count_graph_replays() * _KERNELS_PER_GRAPH,
    )
