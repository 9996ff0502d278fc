"""A few steps take much longer than the rest."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.rules.base import Rule, Wording
from nbprof.analysis.rules.cost import Cost, top_line
from nbprof.analysis.time.causes import Cause
from nbprof.analysis.time.steps import outlier_steps, steady_paces_ns
from nbprof.model.columns import NONE, sum_by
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
        slow, idle = outlier_steps(process.steps), process.idle
        if not len(slow):
            return None
        paces_ns = steady_paces_ns(process.steps)
        median_ns = int(np.median(paces_ns))
        excess_ns = slow.total_ns - len(slow) * median_ns
        inside = slow.index_at(idle.middle_ns) != NONE
        by_cause = sum_by(idle.cause[inside], idle.duration_ns[inside], len(Cause))
        if by_cause[[Cause.DATALOADER, Cause.COMPILE]].sum() > excess_ns / 2:
            return None  # Those have findings of their own.

        # The line to blame is the one whose time rises, not the one with the most.
        weight = np.where(inside, len(paces_ns) - len(slow), -len(slow))
        rise = idle.duration_ns * weight * (process.window.index_at(idle.start_ns) != NONE)
        worst = slow.duration_ns.argmax()
        cost = Cost(
            total_ns=excess_ns,
            share=excess_ns / (process.window.total_ns or 1),
            line=top_line(process, idle.stack, rise),
            worst_ns=(int(slow.start_ns[worst]), int(slow.end_ns[worst])),
        )
        if not cost.reaches(_LEAST_SHARE):
            return None
        is_gc = bool(by_cause[Cause.GC] > excess_ns / 2)
        return cls(cost, len(slow), len(paces_ns), median_ns, int(paces_ns.max()), is_gc)

    def describe(self) -> Wording:
        message = (
            f"{self.slow_steps:,} of {self.steps:,} steps took over twice the median of "
            f"{duration(self.median_ns)}, and the slowest took {duration(self.slowest_ns)}."
        )
        advice = (
            "Look for what runs only in some steps: logging, checkpoints, evaluation or longer "
            "inputs. Other programs on the machine can cause this too."
        )
        if self.is_gc:
            message += " Most of the excess is garbage collection."
            advice = "Call gc.freeze() after set-up, so that collections skip long-lived objects."
        return Wording(message, advice, "a few slow steps", "see what differs in them", True)
