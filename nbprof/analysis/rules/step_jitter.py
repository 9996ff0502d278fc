"""A few steps take much longer than the rest."""

import numpy as np

from nbprof.analysis.evidence import Diagnosis, Evidence, Stake
from nbprof.analysis.idle import Cause
from nbprof.analysis.steps import steady_paces_ns
from nbprof.analysis.trees import sum_by
from nbprof.model.events import NONE, Ints, Mask
from nbprof.model.intervals import Intervals
from nbprof.units import duration

_LEAST_SHARE = 0.10
_FEWEST_STEPS = 15
_FEWEST_SLOW_STEPS = 2
_SLOW_FACTOR = 2
_LEAST_EXCESS_NS = 5_000_000
"""The operating system alone can delay a step by less."""


def check(evidence: Evidence) -> Diagnosis | None:
    slow, idle = slow_steps(evidence), evidence.idle
    if not len(slow):
        return None
    paces_ns = steady_paces_ns(evidence.steps)
    median_ns = int(np.median(paces_ns))
    slow_ns = paces_ns[_is_slow(paces_ns)]
    excess_ns = int((slow_ns - median_ns).sum())
    inside = slow.index_at(idle.middle_ns) != NONE
    by_cause = sum_by(idle.cause[inside], idle.duration_ns[inside], len(Cause))
    if by_cause[[Cause.DATALOADER, Cause.COMPILE]].sum() > excess_ns / 2:
        return None  # Those have findings of their own.

    # The line to blame is the one whose time rises, not the one with the most.
    others = len(paces_ns) - len(slow_ns)
    in_steady = evidence.judged.index_at(idle.start_ns) != NONE
    rise = idle.duration_ns * np.where(inside, others, -len(slow_ns)) * in_steady
    worst = (slow.end_ns - slow.start_ns).argmax()
    stake = Stake(
        total_ns=excess_ns,
        share=excess_ns / (evidence.judged.total_ns or 1),
        line=evidence.top_line(idle.stack, rise),
        example_ns=(int(slow.start_ns[worst]), int(slow.end_ns[worst])),
    )
    if not stake.reaches(_LEAST_SHARE):
        return None
    is_gc = by_cause[Cause.GC] > excess_ns / 2
    return Diagnosis(
        "step-jitter",
        stake,
        f"{len(slow_ns):,} of {len(paces_ns):,} steps took over twice the median of "
        f"{duration(median_ns)}, and the slowest took {duration(int(slow_ns.max()))}."
        + " Most of the excess is garbage collection."
        * bool(is_gc),
        "Call gc.freeze() after set-up, so that collections skip the long-lived objects."
        if is_gc
        else "Look for what runs only in some steps: logging, checkpoints, evaluation or longer "
        "inputs. Other programs on the machine can cause this too.",
        brief="a few slow steps",
        hint="see what differs in them",
        is_device_work=True,
    )


def slow_steps(evidence: Evidence) -> Intervals:
    paces_ns = steady_paces_ns(evidence.steps)
    done_ns = np.array([step.done_ns for step in evidence.steady_steps], np.int64)
    is_slow = (
        _is_slow(paces_ns) if len(paces_ns) >= _FEWEST_STEPS else np.zeros(len(paces_ns), bool)
    )
    is_slow &= is_slow.sum() >= _FEWEST_SLOW_STEPS
    return Intervals.union((done_ns - paces_ns)[is_slow], done_ns[is_slow])


def _is_slow(paces_ns: Ints) -> Mask:
    median_ns = np.median(paces_ns)
    is_slow: Mask = (paces_ns > _SLOW_FACTOR * median_ns) & (
        paces_ns - median_ns >= _LEAST_EXCESS_NS
    )
    return is_slow
