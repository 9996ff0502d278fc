"""CUDA_LAUNCH_BLOCKING makes the host wait for each kernel, so it can never get ahead."""

from dataclasses import dataclass, replace
from typing import Self

from nbprof.analysis.findings.cost import cost_of, launching
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Tier, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import NONE
from nbprof.model.events import Kind
from nbprof.model.roles import Role

_FEWEST_KERNELS = 10
_NEARLY_ALL = 0.9
_SHORTEST_TELLING_NS = 30_000
"""A shorter kernel can be over before an ordinary launch has returned."""


@dataclass(frozen=True)
class LaunchBlocking(Rule):
    name, label, tier = "launch-blocking", "blocking launches", Tier.MISTAKE

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        events, launch = process.events, process.links.launch
        kernels = events.is_a(Kind.KERNEL) & (launch != NONE) & events.has(Role.LAUNCH)[launch]
        if not process.trace.facts.blocks_launches:
            kernels &= events.duration_ns >= _SHORTEST_TELLING_NS
        was_awaited = (events.end_ns <= events.end_ns[launch])[kernels]
        if len(was_awaited) < _FEWEST_KERNELS or was_awaited.mean() < _NEARLY_ALL:
            return None
        cost = cost_of(process, launching(process) | process.account.has(Cause.SYNC))
        return cls(replace(cost, ns_by_line={}))

    def describe(self, program: Program) -> Wording:
        variable = "HIP_LAUNCH_BLOCKING" if program.card.is_amd else "CUDA_LAUNCH_BLOCKING"
        return Wording(
            "Every launch waits for its kernel",
            f"That is what `{variable}=1` does, so the host and the GPU never work at once.",
            f"Remove the line that sets `{variable}`, and restart: it is read only once.",
            brief=f"between launches that `{variable}` makes wait",
        )
