"""A process has several GPUs, but they take turns, or one does most of the work."""

from dataclasses import dataclass
from typing import Self

from nbprof.analysis.findings.cost import cost_of
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.intervals import Intervals

_LEAST_SHARE = 0.20
_UNEVEN_FACTOR = 2


@dataclass(frozen=True)
class IdleDevices(Rule):
    name, label = "idle-devices", "waiting for another GPU"

    busy_ns: dict[int, int]

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        if process.device_count < 2:
            return None
        account, window = process.account, process.window.spans
        busy = {index: process.devices[index].busy for index in process.accounted_devices}
        cost = cost_of(process, account.is_idle, within=Intervals.joined(busy.values()))
        busy_ns = {index: spans.intersection(window).total_ns for index, spans in busy.items()}
        return cls(cost, busy_ns) if cost.reaches(_LEAST_SHARE) else None

    def describe(self, program: Program) -> Wording:
        busy_ns, cost = self.busy_ns, self.cost
        most, least = (pick(busy_ns, key=busy_ns.__getitem__) for pick in (max, min))
        if busy_ns[most] > _UNEVEN_FACTOR * busy_ns[least]:
            return Wording(
                "The GPUs' work is uneven",
                f"GPU {most} was busy for {cost.percent(busy_ns[most])}, and GPU {least} "
                f"for {cost.percent(busy_ns[least])}.",
                "Share the work more evenly between the GPUs, or use fewer of them.",
                brief="waiting for the busiest of them",
            )
        return Wording(
            "The GPUs take turns",
            f"While one of the {len(busy_ns)} worked, others were idle.",
            "Splitting a model by layers adds memory, not speed. If it fits on one GPU, give each "
            "GPU a copy and its own data. If not, keep several batches in flight at once.",
            brief="waiting for one another",
        )
