"""CUPTI's records of why the host stalled, which Kineto files under "overhead"."""

from __future__ import annotations

import re
from typing import NamedTuple

from nbprof.analysis.core.names import named
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.trace import Trace

_TRACING = re.compile("^Activity Buffer Request$")
_LOADING = re.compile("^(Lazy Function Loading|Runtime Triggered Module Loading|Driver Compiler)$")
_FULL_QUEUE = re.compile("^Command Buffer Full$")


class Stalls(NamedTuple):
    """Only recent releases of CUPTI record these, and Kineto does not say on which thread."""

    tracing: Intervals
    """CUPTI got a buffer for its own records, as it does for each thread's first call."""
    loading: Intervals
    """The driver loaded or compiled a kernel."""
    full_queue: Intervals
    """A launch waited for room in the GPU's queue."""

    @classmethod
    def of(cls, trace: Trace) -> Stalls:
        rows = (named(trace, Kind.OTHER, each) for each in (_TRACING, _LOADING, _FULL_QUEUE))
        return cls(*(Intervals.of(trace.events, each) for each in rows))

    @property
    def are_recorded(self) -> bool:
        return any(map(len, self))
