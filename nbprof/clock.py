"""The clock of everything that nbprof times itself, in the kernel and in the NVML worker.

It is monotonic, shared by all processes, and finer than a microsecond on every system. Unix time
is none of these: it can be stepped, and on Windows before Python 3.13 it ticks every 15.6 ms.
"""

from time import perf_counter_ns as now_ns

__all__ = ["now_ns"]
