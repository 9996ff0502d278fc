"""Putting every rank on one clock, by the ends of matching collectives."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nbprof.analysis.job.matching import Meetings, match
from nbprof.model.events import NONE
from nbprof.model.intervals import Intervals
from nbprof.model.job import Clock, Job
from nbprof.model.trace import Trace


def aligned(job: Job) -> Job:
    if job.clocks:
        return job
    meetings = [Meetings.of(trace) for trace in job.ranks]
    clocks = [Clock(0, 0), *(_clock(meetings[0], theirs) for theirs in meetings[1:])]
    starts_ns = [t.origin_ns - (c.offset_ns or 0) for t, c in zip(job.ranks, clocks, strict=True)]
    origin_ns = min(starts_ns)
    placed = [(t, start_ns - origin_ns) for t, start_ns in zip(job.ranks, starts_ns, strict=True)]
    wall_ns = max(delay_ns + trace.wall_ns for trace, delay_ns in placed)
    ranks = (replace(_delayed(*each), origin_ns=origin_ns, wall_ns=wall_ns) for each in placed)
    return replace(job, ranks=tuple(ranks), clocks=tuple(clocks))


def _clock(ours: Meetings, theirs: Meetings) -> Clock:
    partner = match(ours, theirs)
    gaps_ns = theirs.end_ns[partner[partner != NONE]] - ours.end_ns[partner != NONE]
    if not len(gaps_ns):
        return Clock()
    offset_ns = round(float(np.median(gaps_ns)))
    return Clock(offset_ns, round(float(np.quantile(np.abs(gaps_ns - offset_ns), 0.9))))


def _delayed(trace: Trace, delay_ns: int) -> Trace:
    log, allocations, samples = trace.line_log, trace.allocations, trace.samples
    if log is not None:
        start_ns, end_ns = log.runs.start_ns + delay_ns, log.runs.end_ns + delay_ns
        log = replace(log, runs=replace(log.runs, start_ns=start_ns, end_ns=end_ns))
    return replace(
        trace,
        events=trace.events.shifted(delay_ns),
        traced=Intervals(trace.traced.start_ns + delay_ns, trace.traced.end_ns + delay_ns),
        line_log=log,
        allocations=allocations and replace(allocations, time_ns=allocations.time_ns + delay_ns),
        samples=samples and replace(samples, time_ns=samples.time_ns + delay_ns),
        step_marks_ns=tuple(time_ns + delay_ns for time_ns in trace.step_marks_ns),
        compiles=tuple(replace(c, start_ns=c.start_ns + delay_ns) for c in trace.compiles),
        signposts=tuple(replace(s, time_ns=s.time_ns + delay_ns) for s in trace.signposts),
    )
