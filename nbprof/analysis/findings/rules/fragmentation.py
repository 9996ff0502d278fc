"""An allocation failed, though enough memory was free in all."""

from dataclasses import dataclass
from typing import Self

from nbprof.analysis.findings.cost import Cost
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.memory import fragmentation
from nbprof.analysis.process import ProcessAnalysis
from nbprof.fragmentation import is_fragmented, on_device
from nbprof.model.segments import FailedAllocation, Segment


@dataclass(frozen=True)
class Fragmentation(Rule):
    name = "fragmentation"
    needs_idle_time = is_about_time = False

    failure: FailedAllocation
    segments: list[Segment]

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        failure = process.trace.memory.failed_allocation
        if failure is None or not is_fragmented(failure):
            return None
        segments = on_device(process.trace.memory.segments, failure.device)
        return cls(Cost(line=failure.line), failure, segments)

    def describe(self, program: Program) -> Wording:
        message = fragmentation.diagnosis(self.failure, self.segments)
        return Wording(
            "The free memory is in pieces that are too small",
            message,
            fragmentation.advice(self.failure),
        )
