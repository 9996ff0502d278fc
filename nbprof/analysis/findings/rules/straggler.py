"""One rank keeps arriving last at the collectives, and the others wait for it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Self, TypeVar

import numpy as np

from nbprof.analysis.findings.cost import Cost, cost_of
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.job.matching import FEWEST_MATCHES, Collectives, match
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.tables.attribution import line_identity
from nbprof.analysis.time.steps import spans_of
from nbprof.model.columns import NONE, Ints, lookup, sum_by
from nbprof.model.intervals import Intervals
from nbprof.model.origin import SourceLine
from nbprof.units import counted, duration

Key = TypeVar("Key", bound=Hashable)

_LEAST_SHARE = 0.10
_LEAST_LATE_ROUNDS = 0.6
_LATE_BY_SHARE_OF_ROUND = 0.05
_HOST_WORK = {"python": "code between operators", "dataloader": "the DataLoader"}


@dataclass(frozen=True)
class Straggler(Rule):
    name, label = "straggler", "a late rank"

    rank: int | None
    late_rounds: int
    rounds: int
    rounds_are_steps: bool
    late_by_ns: int
    extra_work: str | None
    extra_ns: int
    late: Intervals

    @classmethod
    def measure_all(cls, processes: Sequence[ProcessAnalysis]) -> dict[int, Self]:
        if len(processes) < 2 or (arrival_ns := _arrivals(processes)).shape[1] < FEWEST_MATCHES:
            return {}
        first = processes[0]
        usual_ns = np.sort(arrival_ns, axis=0)[(len(processes) - 1) // 2]
        late = [Intervals.union(usual_ns[t > usual_ns], t[t > usual_ns]) for t in arrival_ns]
        start_ns, end_ns = _rounds(first, arrival_ns.max(axis=0))
        late_ns = np.array([spans.covered_within(start_ns, end_ns) for spans in late])
        index = int(late_ns.sum(axis=1).argmax())
        # Subtract the others' lateness: ranks that take turns to be last are only jittery.
        net_ns = late_ns[index] - np.median(np.delete(late_ns, index, axis=0), axis=0)
        is_late = net_ns > _LATE_BY_SHARE_OF_ROUND * (end_ns - start_ns)
        if is_late.sum() < max(2, _LEAST_LATE_ROUNDS * len(is_late)):
            return {}

        (line, work, extra_ns), spans = _extra_work(processes, index), late[index]
        worst = first.window.spans.covered_within(spans.start_ns, spans.end_ns).argmax()
        worst_ns = int(spans.start_ns[worst]), int(spans.end_ns[worst])
        window, waited_ns = first.window, int(net_ns.sum())
        cost = Cost(
            ns=waited_ns,
            window_ns=window.total_ns,
            window_name=window.name,
            total_ns=waited_ns,
            line=line,
            worst_ns=worst_ns,
            extent=_while_late(processes[index], spans).extent,
        )
        rounds = int(is_late.sum()), len(is_late), _has_steps(first)
        late_by_ns, rank = int(np.median(net_ns[is_late])), processes[index].trace.rank
        found = cls(cost, rank, *rounds, late_by_ns, work, extra_ns, spans)
        return {index: found} if cost.reaches(_LEAST_SHARE) else {}

    @classmethod
    def costs(cls, found: Mapping[int, Self], processes: Sequence[ProcessAnalysis]) -> list[Cost]:
        """While one rank is late, what every rank does is its fault."""
        (straggler,) = found.values()
        return [_while_late(process, straggler.late) for process in processes]

    def describe(self, program: Program) -> Wording:
        unit = "step" if self.rounds_are_steps else "round"
        message = (
            f"Rank {self.rank} was late for the collectives in {self.late_rounds:,} of "
            f"{counted(self.rounds, unit)}, by a median of {duration(self.late_by_ns)}."
        )
        if self.extra_ns:
            place = "on this line" if self.cost.line else f"in {self.extra_work}"
            message += f" In all, it spent {duration(self.extra_ns)} more than they did {place}."
        advice = (
            "Give every rank the same work: balance the batches by length, and move logging and "
            "checkpoints off the step. If the work is equal, check that rank's GPU, CPU and disk."
        )
        title = f"Rank {self.rank} keeps the others waiting"
        return Wording(title, message, advice, brief=f"while rank {self.rank} was late")


def _while_late(process: ProcessAnalysis, late: Intervals) -> Cost:
    return cost_of(process, np.ones(len(process.account), bool), within=late)


def _arrivals(ranks: Sequence[ProcessAnalysis]) -> Ints:
    """Tabulate start times: a row for each rank, a column for each collective that all recorded."""
    collectives = [Collectives.of(rank.trace) for rank in ranks]
    partners = np.array([match(collectives[0], theirs) for theirs in collectives])
    shared = partners[:, (partners != NONE).all(axis=0)]
    starts_ns: Ints = np.array(
        [m.start_ns[rows] for m, rows in zip(collectives, shared, strict=True)]
    )
    return starts_ns - ranks[0].trace.origin_ns


def _has_steps(rank: ProcessAnalysis) -> bool:
    return sum(step.steady for step in rank.steps) >= 2


def _rounds(rank: ProcessAnalysis, last_arrival_ns: Ints) -> tuple[Ints, Ints]:
    """Find the rounds' starts and ends: the steady steps, or else the gaps between collectives."""
    if _has_steps(rank):
        steady = spans_of([step for step in rank.steps if step.steady], rank.trace.traced)
        return steady.start_ns, steady.end_ns
    # Collectives that follow one another closely, as gradient buckets do, share a round.
    edges_ns = np.sort(last_arrival_ns)
    gaps_ns = np.diff(edges_ns)
    edges_ns = edges_ns[np.append(True, gaps_ns >= gaps_ns.mean() / 2)]
    return edges_ns[:-1], edges_ns[1:]


def _extra_work(
    ranks: Sequence[ProcessAnalysis], index: int
) -> tuple[SourceLine | None, str | None, int]:
    """Find the line, or else the activity, on which the rank spent more time, and how much."""
    log = ranks[index].trace.line_log
    key, extra_ns = _largest_excess(ranks, index, _time_by_line)
    if log and key is not None:
        line = next(line for line in log.lines if line_identity(line) == key)
        return line, None, extra_ns
    return None, *_largest_excess(ranks, index, _time_by_activity)


def _largest_excess(
    ranks: Sequence[ProcessAnalysis],
    index: int,
    times_of: Callable[[ProcessAnalysis], Mapping[Key, int]],
) -> tuple[Key | None, int]:
    others = [times_of(rank) for rank in ranks]
    excess_ns = {
        key: own_ns - int(median(times.get(key, 0) for times in others))
        for key, own_ns in others.pop(index).items()
    }
    key = max(excess_ns, key=excess_ns.__getitem__, default=None)
    return (key, excess_ns[key]) if key is not None and excess_ns[key] > 0 else (None, 0)


def _time_by_line(rank: ProcessAnalysis) -> Counter[Hashable]:
    """Sum host and GPU time by line, leaving out the warm-up, which varies between ranks."""
    log, events, times_ns = rank.trace.line_log, rank.trace.events, Counter[Hashable]()
    if log is None:
        return times_ns
    work = events.on_device
    work[rank.collectives] = False
    by_stack = log.stacks.folded_ns.copy()
    for stack, start_ns, end_ns in (
        (log.runs.stack, log.runs.start_ns, log.runs.end_ns),
        (rank.links.stack[work], events.start_ns[work], events.end_ns[work]),
    ):
        by_stack += sum_by(stack, rank.window.spans.covered_within(start_ns, end_ns), len(by_stack))
    by_line = sum_by(log.stacks.line, by_stack, len(log.lines)).tolist()
    for line, time_ns in zip(log.lines, by_line, strict=True):
        times_ns[line_identity(line)] += time_ns
    return times_ns


def _time_by_activity(rank: ProcessAnalysis) -> Counter[str]:
    """Sum the time by name. A kernel counts for its operator, whose name is more readable."""
    trace, links = rank.trace, rank.links
    work = trace.events.on_device
    work[rank.collectives] = False
    name = lookup(links.operators.name, links.operator[work])
    name = np.where(name == NONE, trace.events.name[work], name)
    gpu_ns = sum_by(name, trace.events.duration_ns[work], len(trace.strings))
    times_ns = Counter({trace.strings[i]: int(gpu_ns[i]) for i in np.flatnonzero(gpu_ns)})
    times_ns.update(
        {operator.name: operator.self_cpu_ns for operator in rank.attribution.operators()}
    )
    idle_ns = rank.breakdown_of(trace.traced).idle_by_cause
    times_ns.update({words: idle_ns[cause] for cause, words in _HOST_WORK.items()})
    return times_ns
