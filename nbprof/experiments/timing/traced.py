"""Each call's GPU time, kernels and memory, from a trace."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low

import numpy as np

from nbprof.analysis.trace import TraceAnalysis
from nbprof.model.columns import NONE, Ints, Mask, sum_by
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Role
from nbprof.model.trace import Trace


@dataclass(frozen=True)
class TracedCall:
    """What the trace cannot tell is None."""

    gpu_ns: int | None = None
    """How long any GPU was busy with its work. The gaps between kernels do not count."""
    kernels: int | None = None
    peak_bytes: int | None = None
    """Above what was allocated when it began."""
    left_work: bool = True
    """Whether it may have left work to wait for, on a GPU or on XLA's threads."""

    @classmethod
    def typical(cls, calls: Sequence[TracedCall]) -> TracedCall:
        times_ns = [each.gpu_ns for each in calls if each.gpu_ns is not None]
        counts = [each.kernels for each in calls if each.kernels is not None]
        return cls(
            median_low(times_ns) if times_ns else None,
            median_low(counts) if counts else None,
            max((each.peak_bytes for each in calls if each.peak_bytes is not None), default=None),
            any(each.left_work for each in calls) or not calls,
        )


def traced_calls(trace: Trace, calls: Intervals, has_gpu: bool) -> list[TracedCall]:
    """Measure the calls, each of which lasts until its work is done. Times are the trace's."""
    analysis, events = TraceAnalysis(trace), trace.events
    launched_ns = np.where(analysis.host.time_ns == NONE, events.start_ns, analysis.host.time_ns)
    call_of = calls.index_at(launched_ns)

    def count(rows: Mask) -> Ints:
        return sum_by(call_of[rows], 1, len(calls))

    end_ns = trace.traced.end_ns.max(initial=0)
    is_traced = (calls.end_ns <= end_ns) & analysis.is_captured
    sees_gpu = is_traced & (count(analysis.launches.lost) == 0)
    sees_gpu &= bool(analysis.on_gpu or events.is_a(Kind.RUNTIME).any())
    sees_memory = is_traced & (count(events.is_a(Kind.OPERATOR)) > 0)
    sees_memory &= trace.memory.known_storages is not None
    kernels, has_work = count(events.is_a(Kind.KERNEL)), count(events.on_device) > 0
    may_use_gpu = has_work | (~sees_gpu & has_gpu)
    left_work = may_use_gpu | ~is_traced | (count(events.has(Role.JIT_CALL)) > 0)
    return [
        TracedCall(
            Intervals.of(events, events.on_device & (call_of == i)).total_ns if seen else None,
            int(kernels[i]) if seen else None,
            _peak_bytes(trace, calls.take(np.array([i])), has_work[i]) if sees_memory[i] else None,
            bool(left_work[i]),
        )
        for i, seen in enumerate(sees_gpu)
    ]


def _peak_bytes(trace: Trace, call: Intervals, on_gpu: bool) -> int:
    events = trace.memory.allocations
    if events is None:
        return 0
    own = call.holds(events.time_ns) & ((events.device != NONE) == on_gpu)
    return int(events.size_bytes[own].cumsum().max(initial=0))
