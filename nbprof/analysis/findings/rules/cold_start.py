"""The recording is of a first call, which spends its time loading rather than working."""

from dataclasses import dataclass
from typing import Self

from nbprof.analysis.findings.cost import cost_of
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.causes import Cause

_LEAST_SHARE = 0.10


@dataclass(frozen=True)
class ColdStart(Rule):
    name = "cold-start"

    is_in_steady_steps: bool

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        cost = cost_of(process, process.account.has(Cause.COLD_START))
        return cls(cost, process.window.steps > 0) if cost.reaches(_LEAST_SHARE) else None

    def describe(self, program: Program) -> Wording:
        message = "A kernel or library is loaded, or tuned, when it is first used."
        if self.is_in_steady_steps:
            advice = (
                "Later steps still ran new kernels. Warm up with every input shape, or pad inputs "
                "to a few shapes, and record again."
            )
        else:
            advice = (
                "A process pays this once, so these figures are not those of later calls. Warm "
                "up by running the same work once, and record again."
            )
        return Wording("These are first calls", message, advice)
