"""Putting every rank on one clock, by the ends of matching collectives."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nbprof.analysis.job.matching import Collectives, match
from nbprof.model.columns import NONE
from nbprof.model.recording import Clock, Process, Recording


def aligned(recording: Recording) -> Recording:
    """Put a job's ranks on the first rank's clock, unless they already are."""
    processes = recording.processes
    if not recording.is_job or processes[0].clock:
        return recording
    first, *others = (Collectives.of(process.trace) for process in processes)
    clocks = [Clock(0, 0), *(_clock(first, theirs) for theirs in others)]
    starts_ns = [
        p.trace.origin_ns - (c.offset_ns or 0) for p, c in zip(processes, clocks, strict=True)
    ]
    origin_ns = min(starts_ns)
    delays_ns = [start_ns - origin_ns for start_ns in starts_ns]
    wall_ns = max(delay + p.trace.wall_ns for p, delay in zip(processes, delays_ns, strict=True))

    def moved(process: Process, clock: Clock, delay_ns: int) -> Process:
        trace = replace(process.trace.shifted(delay_ns), origin_ns=origin_ns, wall_ns=wall_ns)
        shown = process.shown and process.shown.shifted(delay_ns)
        return replace(process, trace=trace, clock=clock, shown=shown)

    return replace(recording, processes=tuple(map(moved, processes, clocks, delays_ns)))


def _clock(ours: Collectives, theirs: Collectives) -> Clock:
    partner = match(ours, theirs)
    gaps_ns = theirs.end_ns[partner[partner != NONE]] - ours.end_ns[partner != NONE]
    if not len(gaps_ns):
        return Clock()
    offset_ns = round(float(np.median(gaps_ns)))
    return Clock(offset_ns, round(float(np.quantile(np.abs(gaps_ns - offset_ns), 0.9))))
