"""One rank keeps arriving last at the collectives, and the others wait for it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

import numpy as np

from nbprof.analysis.evidence import Diagnosis, Stake
from nbprof.analysis.job.matching import FEWEST_MATCHES, Meetings, match
from nbprof.analysis.job.tables import line_identity
from nbprof.analysis.summary import Summary
from nbprof.analysis.trees import lookup, sum_by
from nbprof.model.events import NONE, Ints
from nbprof.model.intervals import Intervals
from nbprof.model.lines import SourceLine
from nbprof.units import counted, duration, percent

Key = TypeVar("Key", bound=Hashable)

_LEAST_SHARE = 0.10
_LEAST_LATE_ROUNDS = 0.6
_LATE_BY_SHARE_OF_ROUND = 0.05
_HOST_WORK = {"python": "Python code between operators", "dataloader": "the DataLoader"}


@dataclass(frozen=True)
class Straggler:
    index: int
    """Among the job's ranks."""
    diagnosis: Diagnosis


def find_straggler(ranks: Sequence[Summary]) -> Straggler | None:
    arrival_ns = _arrivals(ranks)
    if len(ranks) < 2 or arrival_ns.shape[1] < FEWEST_MATCHES:
        return None
    judged = ranks[0].judged
    usual_ns = np.sort(arrival_ns, axis=0)[(len(ranks) - 1) // 2]
    late = [Intervals.union(usual_ns[own > usual_ns], own[own > usual_ns]) for own in arrival_ns]
    start_ns, end_ns = _rounds(ranks[0], arrival_ns.max(axis=0))
    late_ns = np.array([spans.covered_within(start_ns, end_ns) for spans in late])
    index = int(late_ns.sum(axis=1).argmax())
    # Net of the others' lateness: ranks that take turns to be last are only jittery.
    net_ns = late_ns[index] - np.median(np.delete(late_ns, index, axis=0), axis=0)
    length_ns = end_ns - start_ns
    is_late = net_ns > _LATE_BY_SHARE_OF_ROUND * length_ns
    if is_late.sum() < max(2, _LEAST_LATE_ROUNDS * len(is_late)):
        return None

    line, activity = _extra_work(ranks, index)
    spans = late[index]
    worst = judged.covered_within(spans.start_ns, spans.end_ns).argmax()
    example_ns = int(spans.start_ns[worst]), int(spans.end_ns[worst])
    stake = Stake(int(net_ns.sum()), float(net_ns.sum() / length_ns.sum()), line, example_ns)
    if not stake.reaches(_LEAST_SHARE):
        return None
    rank = ranks[index].trace.rank
    unit = "step" if _has_steps(ranks[0]) else "round"
    message = (
        f"Rank {rank} was late for the collectives in {int(is_late.sum()):,} of "
        f"{counted(len(is_late), unit)}, by {duration(int(np.median(net_ns[is_late])))} each, so "
        f"the others waited for {percent(stake.share, 1)} of the time.{activity}"
    )
    advice = (
        "Give every rank the same work: balance the batches by length, and move logging and "
        "checkpoints off the step. If the work is equal, check that rank's GPU, CPU and disk."
    )
    brief, hint = f"waiting for rank {rank}", "balance the ranks' work"
    return Straggler(index, Diagnosis("straggler", stake, message, advice, brief, hint))


def _arrivals(ranks: Sequence[Summary]) -> Ints:
    """A row for each rank, and a column for each collective that all of them recorded."""
    meetings = [Meetings.of(rank.trace) for rank in ranks]
    partners = np.array([match(meetings[0], theirs) for theirs in meetings])
    shared = partners[:, (partners != NONE).all(axis=0)]
    starts_ns: Ints = np.array([m.start_ns[rows] for m, rows in zip(meetings, shared, strict=True)])
    return starts_ns - ranks[0].trace.origin_ns


def _has_steps(rank: Summary) -> bool:
    return sum(step.steady for step in rank.steps) >= 2


def _rounds(rank: Summary, last_arrival_ns: Ints) -> tuple[Ints, Ints]:
    """The steady steps, or else the stretches from one collective to the next."""
    if _has_steps(rank):
        steady = [step for step in rank.steps if step.steady]
        done_ns = np.array([step.done_ns for step in steady])
        return done_ns - [step.elapsed_ns for step in steady], done_ns
    # Collectives that follow one another closely, as gradient buckets do, share a round.
    edges_ns = np.sort(last_arrival_ns)
    gaps_ns = np.diff(edges_ns)
    edges_ns = edges_ns[np.append(True, gaps_ns >= gaps_ns.mean() / 2)]
    return edges_ns[:-1], edges_ns[1:]


def _extra_work(ranks: Sequence[Summary], index: int) -> tuple[SourceLine | None, str]:
    """What the rank spent more time on than the others did."""
    log = ranks[index].trace.line_log
    key, extra_ns = _largest_excess(ranks, index, _time_by_line)
    if log and key is not None:
        line = next(line for line in log.lines if line_identity(line) == key)
        return line, f" It spent {duration(extra_ns)} more than they did on this line."
    name, extra_ns = _largest_excess(ranks, index, _time_by_activity)
    return None, f" It spent {duration(extra_ns)} more than they did in {name}." * bool(name)


def _largest_excess(
    ranks: Sequence[Summary], index: int, times_of: Callable[[Summary], Mapping[Key, int]]
) -> tuple[Key | None, int]:
    others = [times_of(rank) for rank in ranks]
    excess_ns = {
        key: own_ns - int(median(times.get(key, 0) for times in others))
        for key, own_ns in others.pop(index).items()
    }
    key = max(excess_ns, key=excess_ns.__getitem__, default=None)
    return (key, excess_ns[key]) if key is not None and excess_ns[key] > 0 else (None, 0)


def _time_by_line(rank: Summary) -> Counter[Hashable]:
    """Host and GPU time after the warm-up, which varies too much between ranks."""
    log, events, times_ns = rank.trace.line_log, rank.trace.events, Counter[Hashable]()
    if log is None:
        return times_ns
    work = events.on_device
    work[rank.communication.rows] = False
    by_stack = log.stacks.folded_ns.copy()
    for stack, start_ns, end_ns in (
        (log.runs.stack, log.runs.start_ns, log.runs.end_ns),
        (rank.links.stack[work], events.start_ns[work], events.end_ns[work]),
    ):
        by_stack += sum_by(stack, rank.judged.covered_within(start_ns, end_ns), len(by_stack))
    by_line = sum_by(log.stacks.line, by_stack, len(log.lines)).tolist()
    for line, time_ns in zip(log.lines, by_line, strict=True):
        times_ns[line_identity(line)] += time_ns
    return times_ns


def _time_by_activity(rank: Summary) -> Counter[str]:
    """A kernel counts for its operator, whose name is the more readable."""
    trace, links = rank.trace, rank.links
    work = trace.events.on_device
    work[rank.communication.rows] = False
    name = lookup(links.operators.name, links.operator[work])
    name = np.where(name == NONE, trace.events.name[work], name)
    gpu_ns = sum_by(name, trace.events.duration_ns[work], len(trace.strings))
    times_ns = Counter({trace.strings[i]: int(gpu_ns[i]) for i in np.flatnonzero(gpu_ns)})
    times_ns.update({operator.name: operator.self_cpu_ns for operator in rank.operators})
    idle_ns = rank.idle.by_cause()
    times_ns.update({words: idle_ns[cause] for cause, words in _HOST_WORK.items()})
    return times_ns
