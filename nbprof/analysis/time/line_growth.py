"""The line whose time grew between two sets of traced steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from nbprof.analysis.time.steps import StepRow, spans_on_host
from nbprof.model.columns import NONE, Ints, lookup, sum_by
from nbprof.model.origin import SourceLine

if TYPE_CHECKING:
    from nbprof.analysis.trace import TraceAnalysis

_LEAST_PART = 0.5


class LineGrowth(NamedTuple):
    line: SourceLine
    first_ns: int
    last_ns: int
    """Both are for one step."""
    on_gpu: bool


class Traced(NamedTuple):
    analysis: TraceAnalysis
    steps: Sequence[StepRow]


def line_growth(first: Traced, last: Traced) -> LineGrowth | None:
    """Find one with half of the growth. The GPU comes first, as the host may only wait for it."""
    if not (first.steps and last.steps):
        return None
    old_ns, new_ns = (
        sum(s.elapsed_ns for s in each.steps) / len(each.steps) for each in (first, last)
    )
    for on_gpu in (True, False):
        old, new = _by_line(first, on_gpu), _by_line(last, on_gpu)
        for line, grown_ns in (new - old).most_common(1):
            if grown_ns >= _LEAST_PART * (new_ns - old_ns) > 0:
                return LineGrowth(line, old[line], new[line], on_gpu)
    return None


def _by_line(traced: Traced, on_gpu: bool) -> Counter[SourceLine]:
    analysis, log = traced.analysis, traced.analysis.trace.line_log
    if log is None:
        return Counter()
    spans, events, host = (
        spans_on_host(traced.steps, analysis.trace.traced),
        analysis.events,
        analysis.host,
    )
    each_ns: Ints
    if on_gpu:
        work = events.on_device & (host.time_ns != NONE) & spans.holds(host.time_ns)
        stack, each_ns = host.stack_at(host.time_ns[work]), events.duration_ns[work]
    else:
        runs = log.runs.take(host.main_runs)
        stack, each_ns = runs.stack, spans.covered_within(runs.start_ns, runs.end_ns)
    sums = sum_by(lookup(log.stacks.line, stack), each_ns, len(log.lines)) // len(traced.steps)
    return Counter(dict(zip(log.lines, sums.tolist(), strict=True)))
