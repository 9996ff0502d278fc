"""The clock of everything that nbprof times itself, in the kernel and in the NVML worker.

It is monotonic, shared by all processes, and finer than a microsecond on every system. Unix time
is none of these: it can be stepped, and on Windows before Python 3.13 it ticks every 15.6 ms.
"""

import sys
from time import perf_counter_ns as now_ns

__all__ = ["now_ns"]


def speed_ns(repeats: int = 9) -> float:
    """Time one addition of Python integers, as a yardstick for this machine at this moment.

    The loop runs in C, where no hook slows it.
    """

    def once_ns() -> int:
        start_ns = now_ns()
        sum(range(-750, 250))  # Python 3.15 caches the integers up to 1,024.
        return now_ns() - start_ns

    # From Python 3.12, integers are slower to make, and little else is.
    return min(once_ns() for _ in range(repeats)) / (1400 if sys.version_info >= (3, 12) else 1000)
