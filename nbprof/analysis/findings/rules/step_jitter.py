"""A few steps take much longer than the rest."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import Cost, CostExtent, top_line
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.causes import Cause
from nbprof.analysis.time.steps import StepRow, outlier_steps, spans_of, steady_paces_ns
from nbprof.model.columns import sum_by
from nbprof.units import duration

_LEAST_SHARE = 0.10


@dataclass(frozen=True)
class StepJitter(Rule):
    name = "step-jitter"
    needs_idle_time = False

    slow_steps: int
    steps: int
    median_ns: int
    slowest_ns: int
    is_gc: bool

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        account, window = process.account, process.window
        if not window.steps:
            return None
        slow = spans_of(_unexplained(process), process.trace.traced)
        if not len(slow):
            return None
        paces_ns = steady_paces_ns(process.steps)
        median_ns = int(np.median(paces_ns))
        excess_ns = slow.intersection(window.spans).total_ns - len(slow) * median_ns
        by_cause = process.breakdown_of(slow).ns_by_cause
        if by_cause[Cause.DATALOADER] + by_cause[Cause.COMPILE] > excess_ns / 2:
            return None  # Those have findings of their own.

        # The line to blame is the one whose time rises, not the one with the most.
        inside = slow.holds(account.middle_ns)
        weight = np.where(inside, len(paces_ns) - len(slow), -len(slow))
        rise = account.duration_ns * weight * window.spans.holds(account.start_ns)
        worst = slow.duration_ns.argmax()
        cost = Cost(
            ns=excess_ns,
            window_ns=window.total_ns,
            total_ns=excess_ns,
            line=top_line(process, account.stack, rise),
            worst_ns=(int(slow.start_ns[worst]), int(slow.end_ns[worst])),
            extent=CostExtent.all_within(process, slow),
        )
        if not cost.reaches(_LEAST_SHARE):
            return None
        is_gc = by_cause[Cause.GC] > excess_ns / 2
        return cls(cost, len(slow), len(paces_ns), median_ns, int(paces_ns.max()), is_gc)

    def describe(self, program: Program) -> Wording:
        message = (
            f"{self.slow_steps:,} of {self.steps:,} steps took over twice the median of "
            f"{duration(self.median_ns)}, and the slowest took {duration(self.slowest_ns)}."
        )
        advice = (
            "Compare a slow step with a usual one on the timeline, to see what runs only in some "
            "steps."
        )
        if self.is_gc:
            message += " Most of the excess is garbage collection."
            advice = "Call `gc.freeze()` after set-up, so that collections skip long-lived objects."
        return Wording(message, advice)


def _unexplained(process: ProcessAnalysis) -> list[StepRow]:
    """List the outliers, less those that made more updates than most, as with accumulation."""
    if not (slow := outlier_steps(process.steps)):
        return []
    events = process.events
    starts_ns = [step.start_ns for step in process.steps]
    step = np.searchsorted(starts_ns, events.start_ns[process.host.updating], "right") - 1
    updates = sum_by(step, 1, len(starts_ns))
    usual = np.median(updates)
    return [step for step in slow if updates[step.index] <= usual]
