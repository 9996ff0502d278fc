"""A rank's collectives, and how much of them its computing hides."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbprof.analysis.devices import covered
from nbprof.analysis.names import named
from nbprof.model.events import Ints, Kind, Mask
from nbprof.model.intervals import Intervals
from nbprof.model.markers import COLLECTIVE_KERNEL, GLOO_SPAN
from nbprof.model.trace import Trace


@dataclass(frozen=True, eq=False)
class Communication:
    rows: Ints
    """The collectives, by start."""
    busy: Intervals
    computing: Intervals
    """Other kernels, or with no GPU work the host's operators."""
    exposed: Intervals


def collective_rows(trace: Trace) -> Ints:
    """NCCL's and RCCL's kernels and gloo's ranges, which old traces file as operators."""
    is_collective: Mask = named(trace, Kind.KERNEL, COLLECTIVE_KERNEL)
    is_collective |= named(trace, Kind.ANNOTATION, GLOO_SPAN) | named(
        trace, Kind.OPERATOR, GLOO_SPAN
    )
    rows = np.flatnonzero(is_collective)
    return rows[np.argsort(trace.events.start_ns[rows], kind="stable")]


def communication(trace: Trace, dispatching: Mask) -> Communication:
    events, rows = trace.events, collective_rows(trace)
    computes = events.kind == Kind.KERNEL if events.on_device.any() else dispatching.copy()
    computes[rows] = False
    busy, computing = covered(events, rows), covered(events, computes)
    return Communication(rows, busy, computing, busy.minus(computing) if len(busy) else busy)
