"""How much of the window something costs, by cause and by line. All of it is from the account."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.tables.attribution import line_identity
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import NONE, Floats, Ints, Mask, lookup, sum_by
from nbprof.model.intervals import Intervals
from nbprof.model.origin import SourceLine
from nbprof.units import percent

ALL_TRACED_TIME = "all the traced time"

_SMALLEST_NS = 1_000_000
_LINES_NAMED = 3
_NEARLY_ALL = 0.9
_NOTHING_LEFT = 0.001
"""Less of a piece than this is only what rounding has left."""
_MOST_CREDIBLE_OVERHEAD = {"estimated": 0.8, "measured": 0.95}
"""Beyond this share of the time, what is left for the code is less than the method's error."""
_ASSUMED_OVERHEAD = 0.5
"""The share of the time that is then taken to be tracing's."""
_LEAST_PART_FROM_TRACING = 0.2


@dataclass(frozen=True, eq=False)
class CostExtent:
    """What a cost adds up: the parts of some pieces of the account that lie in some spans."""

    pieces: Mask
    spans: Intervals
    work: Mask | None = None
    """The events that it is about, if the pieces were chosen for them."""
    claims: Floats | None = None
    """The share of each chosen piece that it counts, in the window or out of it."""

    def events(self, process: ProcessAnalysis) -> Mask:
        """Mark the events that ran in those parts, and the calls that waited before them."""
        events, account = process.events, process.account
        if self.work is not None:
            return self.work & (self.spans.covered_within(events.start_ns, events.end_ns) > 0)
        pieces = self.pieces & (self.spans.covered_within(account.start_ns, account.end_ns) > 0)
        marked = np.zeros(len(events) + 1, bool)  # NONE indexes the spare slot.
        marked[account.work[pieces]] = marked[account.wait[pieces]] = True
        if not process.devices:
            busy = Intervals.of(account, pieces & ~account.is_idle).intersection(self.spans)
            is_work = process.host.dispatching | process.host.helping | process.host.communicating
            marked[:-1] |= is_work & busy.holds((events.start_ns + events.end_ns) // 2)
        return marked[:-1]

    def idle_time(self, process: ProcessAnalysis, device: int) -> Intervals:
        account = process.account
        pieces = self.pieces & account.is_idle & (account.device == device)
        return Intervals.of(account, pieces).intersection(self.spans)


@dataclass(frozen=True)
class Cost:
    """With several devices, each time is their mean."""

    ns: int = 0
    window_ns: int = 0
    window_name: str = "the time"
    total_ns: int = 0
    """Its time in all that was traced, which is about the most that a fix could save."""
    ns_by_cause: Mapping[Cause, int] = field(default_factory=dict)
    ns_by_line: Mapping[SourceLine, int] = field(default_factory=dict)
    """Largest first."""
    line: SourceLine | None = None
    """The line that has the most of it."""
    worst_ns: tuple[int, int] | None = None
    """The start and end of its worst instance."""
    few_steps: tuple[int, int] | None = None
    """If it falls in few of the steady steps, how many those are, and how many in all."""
    tracing_share: float = 0
    """How much of the window is both this cost and tracing's own."""
    untraced_share: float = 1
    """At most what `share` would be without the time that tracing added."""
    is_overhead_in_doubt: bool = False
    """Whether the overhead came out too large to believe, so that those two are only assumed."""
    extent: CostExtent | None = None

    @classmethod
    def mean(cls, costs: Sequence[Cost]) -> Cost:
        """Take the mean over a job's ranks. All but the times are the first's."""
        lines = {line_identity(line): line for cost in costs[::-1] for line in cost.ns_by_line}
        sums, by_cause = Counter[SourceLine](), Counter[Cause]()
        for cost in costs:
            sums.update({lines[line_identity(line)]: ns for line, ns in cost.ns_by_line.items()})
            by_cause.update(cost.ns_by_cause)
        return replace(
            costs[0],
            ns=sum(cost.ns for cost in costs) // len(costs),
            window_ns=sum(cost.window_ns for cost in costs) // len(costs),
            ns_by_cause={cause: ns // len(costs) for cause, ns in by_cause.items()},
            ns_by_line={line: ns // len(costs) for line, ns in sums.most_common()},
        )

    @property
    def share(self) -> float:
        return self.ns / (self.window_ns or 1)

    def reaches(self, share: float) -> bool:
        return min(self.share, self.untraced_share) >= share and self.total_ns >= _SMALLEST_NS

    @property
    def is_spread(self) -> bool:
        """Whether the lines have most of it, but no one line has half."""
        times_ns = self.ns_by_line.values()
        return 2 * max(times_ns, default=0) < self.ns <= 2 * sum(times_ns)

    @property
    def is_on_one_line(self) -> bool:
        """Whether the costliest line's share reads the same as the whole."""
        return self.percent(max(self.ns_by_line.values(), default=0)) == self.percent(self.ns)

    def percent(self, ns: int) -> str:
        return percent(ns, self.window_ns)

    @property
    def share_in_words(self) -> str:
        whole = "the steps' time" if self.few_steps else self.window_name
        return f"{self.percent(self.ns)} of {whole}"

    @property
    def tracing_in_words(self) -> str:
        """Say in a sentence how tracing bears on the share, or nothing if it hardly does."""
        if self.is_overhead_in_doubt:
            return (
                "Tracing slows such code greatly, by an amount that is not known here, so time it "
                "without profiling too."
            )
        is_much = self.tracing_share > _LEAST_PART_FROM_TRACING * self.share
        if is_much and percent(self.untraced_share, 1) != self.percent(self.ns):
            return f"Without tracing, the share would be about {percent(self.untraced_share, 1)}."
        return ""

    @property
    def named_lines(self) -> list[SourceLine]:
        return list(self.ns_by_line)[: _LINES_NAMED if self.is_spread else 1]

    @property
    def place_in_words(self) -> str:
        """Say where it lies, giving each line that is named its own share."""
        top = [(line, self.ns_by_line[line]) for line in self.named_lines]
        if not top:
            return ""
        if self.is_on_one_line:
            return f"at {top[0][0].place}"
        shares, file = [], None
        for line, ns in top:
            place = f"line {line.line}" if line.file == file else line.place
            shares.append(f"{self.percent(ns)} at {place}")
            file = line.file
        spread = f"spread over {len(self.ns_by_line):,} lines: " if self.is_spread else "including "
        return spread + ", ".join(shares)


def cost_of(
    process: ProcessAnalysis,
    pieces: Mask,
    within: Intervals | None = None,
    stack: Ints | None = None,
    fraction: Floats | float = 1,
) -> Cost:
    """Add up these pieces of the account, or their parts `within` some spans.

    What an earlier finding has counted is left out. `stack` replaces the call stack of each piece
    that is chosen, and `fraction` is how much of each counts.
    """
    window, devices = process.window, process.device_count
    part, weight = process.account.take(pieces), process.unclaimed[pieces] * fraction
    spans, traced = (
        each if within is None else each.intersection(within)
        for each in (window.spans, process.time_at_stake)
    )
    each_ns, traced_ns = (
        (each.covered_within(part.start_ns, part.end_ns) * weight).astype(np.int64)
        for each in (spans, traced)
    )
    if not (ns := int(each_ns.sum()) // devices):
        return Cost(window_ns=window.total_ns, window_name=window.name)
    # Any other step adds no more than a steady step would.
    scale = len(process.steps) / window.steps if window.steps else 1
    counted = pieces.copy()
    counted[pieces] = weight > 0
    # A piece can straddle the window's edge, and its part inside must not be counted again.
    inside_ns = window.spans.covered_within(part.start_ns, part.end_ns)
    claims = np.maximum(traced_ns / part.duration_ns.clip(1), each_ns / inside_ns.clip(1))
    by_cause = (sum_by(part.cause, each_ns, len(Cause)) // devices).tolist()
    by_line = time_by_line(process, part.stack if stack is None else stack, each_ns, devices)
    instances = Intervals.of(part, each_ns > 0)
    worst = instances.duration_ns.argmax()
    return Cost(
        ns=ns,
        window_ns=window.total_ns,
        window_name=window.name,
        total_ns=min(int(traced_ns.sum()) // devices, round(ns * scale)),
        ns_by_cause={cause: by_cause[cause] for cause in Cause if by_cause[cause]},
        ns_by_line=by_line,
        line=next(iter(by_line), None),
        worst_ns=(int(instances.start_ns[worst]), int(instances.end_ns[worst])),
        few_steps=_few_steps(process, part.start_ns, each_ns),
        extent=CostExtent(counted, spans, claims=claims[weight > 0]),
    )


def _few_steps(process: ProcessAnalysis, time_ns: Ints, each_ns: Ints) -> tuple[int, int] | None:
    if not process.window.steps:
        return None
    done_ns = [step.done_ns for step in process.steps]
    by_step = np.sort(np.bincount(np.searchsorted(done_ns, time_ns, "right"), each_ns))[::-1]
    count = int(np.searchsorted(by_step.cumsum(), _NEARLY_ALL * by_step.sum())) + 1
    return (count, process.window.steps) if 3 * count <= process.window.steps else None


def after_claiming(process: ProcessAnalysis, cost: Cost) -> ProcessAnalysis:
    """Keep later findings from counting the time that this one has."""
    if cost.extent is None or cost.extent.claims is None:
        return process
    unclaimed, pieces = process.unclaimed.copy(), cost.extent.pieces
    left = unclaimed[pieces] - cost.extent.claims
    unclaimed[pieces] = np.where(left > _NOTHING_LEFT, left, 0)
    return process.with_unclaimed(unclaimed)


def cost_to_host(process: ProcessAnalysis, pieces: Mask, stack: Ints | None = None) -> Cost:
    """Compute a cost like `cost_of`, for pieces that tracing's own work may have lengthened."""
    cost, window, account = (
        cost_of(process, pieces, stack=stack),
        process.window.spans,
        process.account,
    )
    if not cost.ns or (overhead := process.overhead_within(window)) is None:
        return cost
    on_host = pieces & (account.work == NONE)
    host_ns = cost_of(process, on_host).ns
    inside = (
        process.overhead_within(window.intersection(Intervals.of(account, on_host))) or overhead
    )
    claimed = max(overhead.added_ns / cost.window_ns, inside.added_ns / (host_ns or math.inf))
    is_in_doubt = claimed > _MOST_CREDIBLE_OVERHEAD[overhead.method]
    scale = _ASSUMED_OVERHEAD / claimed if is_in_doubt else 1
    added_ns, inside_ns = scale * overhead.added_ns, scale * inside.added_ns
    # Tracing made what it added inside these pieces. It also made any other idle time that a host
    # which had kept its lead would have avoided.
    idle_ns = process.breakdown.idle_ns if process.devices else cost.window_ns
    made_ns = min(host_ns, max(inside_ns, host_ns - idle_ns + added_ns))
    untraced_ns = max(1, cost.window_ns - min(added_ns, idle_ns))
    return replace(
        cost,
        tracing_share=made_ns / cost.window_ns,
        untraced_share=(cost.ns - made_ns) / untraced_ns,
        is_overhead_in_doubt=is_in_doubt,
    )


def cost_of_work(process: ProcessAnalysis, work: Mask) -> Cost:
    """Compute the cost of these events. Backward work is blamed on its forward line."""
    links, account, window = process.links, process.account, process.window.spans
    spans = None
    if process.devices:
        pieces = account.running(work)
        rows = account.work[pieces]
    else:
        pieces, spans = account.has(Cause.COMPUTE), Intervals.of(process.events, work)
        rows = np.flatnonzero(work)
        rows = rows[np.argsort(process.events.start_ns[rows], kind="stable")]
        latest = np.searchsorted(process.events.start_ns[rows], account.end_ns[pieces]) - 1
        rows = lookup(rows, latest)
    forward = lookup(links.forward_stack, rows)
    stack = np.where(forward == NONE, account.stack[pieces], forward)
    cost = cost_of(process, pieces, spans, stack)
    return replace(cost, extent=cost.extent and replace(cost.extent, spans=window, work=work))


def launching(process: ProcessAnalysis) -> Mask:
    """Mark the time in making calls. The Python between one and the next is part of that."""
    account = process.account
    between = account.has(Cause.PYTHON) & ~process.host.in_long_stretch(account.start_ns)
    return between | account.has(Cause.LAUNCH)


def line_at(process: ProcessAnalysis, time_ns: Ints) -> SourceLine | None:
    """Find the line that was running at most of these times."""
    stack = process.host.stack_at(time_ns)
    return top_line(process, stack, np.ones(len(stack), np.int64))


def time_by_line(
    process: ProcessAnalysis, stack: Ints, each_ns: Ints, devices: int = 1
) -> dict[SourceLine, int]:
    log = process.trace.line_log
    if log is None:
        return {}
    sums = sum_by(lookup(log.stacks.line, stack), each_ns, len(log.lines)) // devices
    order = np.argsort(-sums, kind="stable")
    return {log.lines[index]: int(sums[index]) for index in order[sums[order] > 0]}


def top_line(process: ProcessAnalysis, stack: Ints, weight: Ints) -> SourceLine | None:
    """Find the line whose stacks have the most weight."""
    return next(iter(time_by_line(process, stack, weight)), None)


def costliest_name(process: ProcessAnalysis, names: Ints, each_ns: Ints) -> tuple[str, int]:
    """Find which of these indices into the trace's strings has the most time, and that time."""
    sums = sum_by(names, each_ns, len(process.trace.strings))
    return (process.trace.strings[sums.argmax()], int(sums.max())) if sums.any() else ("", 0)
