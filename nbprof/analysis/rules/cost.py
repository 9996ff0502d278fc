"""How much time a problem costs, and on which line."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import NONE, Ints, Mask, lookup, sum_by
from nbprof.model.intervals import Intervals
from nbprof.model.origin import SourceLine
from nbprof.units import percent

_SMALLEST_NS = 1_000_000


@dataclass(frozen=True)
class Cost:
    total_ns: int = 0
    """An upper bound on what a fix would save."""
    share: float = 0
    """The cost as a fraction of the process's window."""
    line: SourceLine | None = None
    worst_ns: tuple[int, int] | None = None
    """The start and end of its worst instance."""
    is_of_all_time: bool = False
    """Whether `share` is of all the traced time instead, warm-up included."""
    is_after_warmup: bool = False
    untraced_share: float = 1
    """At most what `share` would be without the time that tracing added."""

    def reaches(self, share: float) -> bool:
        return min(self.share, self.untraced_share) >= share and self.total_ns >= _SMALLEST_NS

    @property
    def share_in_words(self) -> str:
        after_warmup = " after warm-up" if self.is_after_warmup else ""
        return f"{percent(self.share, 1)} of the time{after_warmup}"


def cost_of_idle(process: ProcessAnalysis, pieces: Mask, work: Mask | None = None) -> Cost:
    """Compute the cost of these pieces of idle time, plus that of any device `work` given."""
    idle, events = process.idle, process.events
    rows = np.zeros(0, np.intp) if work is None else np.flatnonzero(work)
    cost = cost_of_spans(
        process,
        np.concatenate([idle.start_ns[pieces], events.start_ns[rows]]),
        np.concatenate([idle.end_ns[pieces], events.end_ns[rows]]),
        np.concatenate([idle.stack[pieces], process.links.stack[rows]]),
    )
    window = process.window
    if not cost.total_ns or (overhead := process.overhead_within(window)) is None:
        return cost
    # Tracing made what it added inside these pieces. It also made any other idle time that a host
    # which had kept its lead would have avoided.
    spans = window.minus(window.minus(Intervals.of(idle, pieces)))
    inside = process.overhead_within(spans) or overhead
    real_idle_ns = process.breakdown(window).idle_ns - overhead.added_ns
    made_ns = min(spans.total_ns, max(inside.added_ns, spans.total_ns - real_idle_ns))
    untraced_ns = max(
        1, window.total_ns - min(overhead.added_ns, process.breakdown(window).idle_ns)
    )
    return replace(cost, untraced_share=(cost.share * window.total_ns - made_ns) / untraced_ns)


def cost_of_work(process: ProcessAnalysis, work: Mask) -> Cost:
    """Compute the cost of these events. Backward work is blamed on its forward line."""
    links, events, rows = process.links, process.events, np.flatnonzero(work)
    forward = lookup(links.stack_of_operator, links.forward[rows])
    stack = np.where(forward == NONE, links.stack[rows], forward)
    return cost_of_spans(process, events.start_ns[rows], events.end_ns[rows], stack)


def cost_of_spans(process: ProcessAnalysis, start_ns: Ints, end_ns: Ints, stack: Ints) -> Cost:
    """Compute these spans' cost. A warm-up step adds no more to it than a steady step would."""
    spans, window = Intervals.union(start_ns, end_ns), process.window
    each_ns = window.covered_within(spans.start_ns, spans.end_ns)
    steady_ns = int(each_ns.sum())
    if not steady_ns:
        return Cost()
    all_ns = int(process.active.covered_within(spans.start_ns, spans.end_ns).sum())
    warmups = sum(step.warmup for step in process.steps)
    scale = 1 + warmups / (sum(step.steady for step in process.steps) or 1)
    worst = each_ns.argmax()
    return Cost(
        total_ns=min(all_ns, round(steady_ns * scale)),
        share=steady_ns / window.total_ns,
        line=top_line(process, stack, window.covered_within(start_ns, end_ns)),
        worst_ns=(int(spans.start_ns[worst]), int(spans.end_ns[worst])),
        is_after_warmup=warmups > 0,
    )


def top_line(process: ProcessAnalysis, stack: Ints, weight: Ints) -> SourceLine | None:
    """Find the line whose stacks have the most weight."""
    log = process.trace.line_log
    if log is None:
        return None
    by_line = sum_by(lookup(log.stacks.line, stack), weight, len(log.lines))
    return log.lines[by_line.argmax()] if by_line.any() else None
