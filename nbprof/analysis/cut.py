"""The part of a trace that lies within a range of time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from nbprof.analysis.coverage import LAUNCH, sort_launches
from nbprof.analysis.names import named
from nbprof.errors import OptionError
from nbprof.model.allocations import Allocations
from nbprof.model.events import Events, Ints, Kind, Mask
from nbprof.model.intervals import Intervals
from nbprof.model.job import Job
from nbprof.model.lines import LineLog, Runs
from nbprof.model.markers import Compile
from nbprof.model.notes import Note
from nbprof.model.samples import Samples
from nbprof.model.trace import Trace

Spans = TypeVar("Spans", Events, Runs, Intervals)
Points = TypeVar("Points", Allocations, Samples)


def between(recorded: Trace | Job, start_ns: float, end_ns: float) -> Trace | Job:
    """Spans that cross an edge are cut there, and times count from the start of the range."""
    if isinstance(recorded, Job):
        return replace(recorded, ranks=tuple(_cut(t, start_ns, end_ns) for t in recorded.ranks))
    return _cut(recorded, start_ns, end_ns)


def _cut(trace: Trace, start_ns: float, end_ns: float) -> Trace:
    if not start_ns <= end_ns:
        raise OptionError(f"a range cannot run from {start_ns} ns to {end_ns} ns")
    start, end = (round(min(max(time_ns, 0), trace.wall_ns)) for time_ns in (start_ns, end_ns))
    if (start, end) == (0, trace.wall_ns):
        return trace
    window = _Window(start, end, trace.wall_ns)
    traced = window.spans(trace.traced)
    untraced_reason = None if traced.total_ns else "the range holds no traced time"
    return replace(
        trace,
        events=window.spans(_without_outside_launches(trace, window)),
        origin_ns=trace.origin_ns + start,
        wall_ns=end - start,
        traced=traced,
        line_log=trace.line_log and _cut_lines(trace.line_log, window),
        allocations=window.points(trace.allocations),
        samples=window.points(trace.samples),
        step_marks_ns=tuple(t - start for t in trace.step_marks_ns if start < t <= end),
        compiles=tuple(_cut_compiles(trace.compiles, start, end)),
        signposts=tuple(
            replace(signpost, time_ns=signpost.time_ns - start)
            for signpost in trace.signposts
            if start <= signpost.time_ns < window.stop_ns
        ),
        # What the devices were like at the edges of the range is not known.
        state_before=None,
        state_after=None,
        truncated=trace.truncated and end > int(trace.traced.end_ns.max(initial=0)),
        untraced_reason=trace.untraced_reason or untraced_reason,
        notes=(*trace.notes, *_notes(trace, window)),
    )


class _Window:
    def __init__(self, start_ns: int, end_ns: int, wall_ns: int) -> None:
        self.start_ns, self.end_ns = start_ns, end_ns
        # An instant on the edge between two ranges belongs to the later one, if there is one.
        self.stop_ns = end_ns + (end_ns == wall_ns)

    def holds(self, time_ns: Ints) -> Mask:
        return (time_ns >= self.start_ns) & (time_ns < self.stop_ns)

    def overlaps(self, spans: Spans) -> Mask:
        runs_in = (spans.start_ns < self.start_ns) & (spans.end_ns > self.start_ns)
        return self.holds(spans.start_ns) | (runs_in & (self.end_ns > self.start_ns))

    def spans(self, spans: Spans) -> Spans:
        kept = spans.take(self.overlaps(spans))
        return replace(kept, start_ns=self._local(kept.start_ns), end_ns=self._local(kept.end_ns))

    def points(self, points: Points | None) -> Points | None:
        if points is None or not len(kept := points.take(self.holds(points.time_ns))):
            return None
        return replace(kept, time_ns=self._local(kept.time_ns))

    def _local(self, time_ns: Ints) -> Ints:
        return (time_ns - self.start_ns).clip(0, self.end_ns - self.start_ns)


def _without_outside_launches(trace: Trace, window: _Window) -> Events:
    """A launch whose work ran outside the range stops being one, or it would seem to be lost."""
    events = trace.events
    launches, (_, lost) = named(trace, Kind.RUNTIME, LAUNCH), sort_launches(trace)
    inside = events.correlation[events.on_device & window.overlaps(events)]
    led_outside = launches & ~lost & ~np.isin(events.correlation, inside)
    return replace(events, kind=np.where(led_outside, np.int8(Kind.OTHER), events.kind))


def _cut_lines(log: LineLog, window: _Window) -> LineLog:
    runs = replace(log.runs, is_hit=log.runs.is_hit & window.holds(log.runs.start_ns))
    nothing = np.zeros(len(log.stacks), np.int64)
    stacks = replace(log.stacks, folded_ns=nothing, folded_hits=nothing)
    return replace(log, runs=window.spans(runs), stacks=stacks)


def _cut_compiles(compiles: Sequence[Compile], start_ns: int, end_ns: int) -> Iterator[Compile]:
    for each in compiles:
        from_ns, to_ns = max(each.start_ns, start_ns), min(each.start_ns + each.duration_ns, end_ns)
        if from_ns < to_ns:
            yield replace(each, start_ns=from_ns - start_ns, duration_ns=to_ns - from_ns)


def _notes(trace: Trace, window: _Window) -> list[Note]:
    start_ms, end_ms = window.start_ns / 1e6, window.end_ns / 1e6
    notes = [
        Note(f"This is the part from {start_ms:,.3f} to {end_ms:,.3f} ms of a longer profile.")
    ]
    if trace.line_log and trace.line_log.stacks.folded_hits.any():
        text = (
            "The full profile keeps only totals for some runs of lines. They cannot be placed in a "
            "range, so host times and hits by line are lower bounds."
        )
        notes.append(Note(text, warning=True))
    return notes
