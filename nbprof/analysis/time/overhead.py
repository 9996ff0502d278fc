"""Where in a recording the time that tracing added lies."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from nbprof.analysis.core.figures import Total
from nbprof.analysis.core.host import HostEvents
from nbprof.model.intervals import Intervals
from nbprof.model.trace import Overhead, Trace


@dataclass(frozen=True)
class OverheadRow:
    added_ns: Total
    method: Annotated[str, min]
    """It is "measured" only if that is so in every process."""


def with_stalls(overhead: Overhead | None, trace: Trace, host: HostEvents) -> Overhead | None:
    """Add the profiler's own pauses, which neither the estimate nor a median step includes."""
    if overhead is None:
        return None
    added_ns = overhead.added_ns + host.stalls.tracing.intersection(trace.traced).total_ns
    return replace(overhead, added_ns=min(added_ns, trace.traced.total_ns))


def overhead_within(trace: Trace, host: HostEvents, spans: Intervals) -> Overhead | None:
    """Spread the overhead evenly over the operators and the Python time, and take this part."""
    whole = trace.overhead
    if whole is None:
        return None
    calls_ns = trace.events.start_ns[trace.events.is_call]
    share_of_calls = np.count_nonzero(spans.holds(calls_ns)) / (len(calls_ns) or 1)
    python = host.in_python
    share_of_python = python.covered_within(spans.start_ns, spans.end_ns).sum() / (
        python.total_ns or 1
    )
    in_python_ns = int(whole.in_python_ns * share_of_python)
    in_calls_ns = int((whole.added_ns - whole.in_python_ns) * share_of_calls)
    return Overhead(in_calls_ns + in_python_ns, whole.method, in_python_ns)
