"""The optimizer updates one parameter at a time."""

from dataclasses import dataclass
from typing import Self

from nbprof.analysis.findings.cost import cost_to_host
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import NONE
from nbprof.model.events import Kind
from nbprof.model.roles import Role

_LEAST_SHARE = 0.10
_FEWEST_KERNELS_A_STEP = 20


@dataclass(frozen=True)
class SlowOptimizer(Rule):
    name = "slow-optimizer"

    kernels_per_step: int

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        trace, spans = process.trace, process.host.optimizing
        if not len(spans):
            return None
        inside = spans.index_at(process.host.time_ns) != NONE
        batched = trace.events.has(Role.ATEN_FOREACH, Role.MULTI_TENSOR, Role.COMPILED_KERNEL)
        kernels = inside & trace.events.is_a(Kind.KERNEL)
        per_step = int(kernels.sum()) // len(spans)
        if per_step < _FEWEST_KERNELS_A_STEP or (inside & batched).any():
            return None
        account = process.account
        waiting = account.is_idle & spans.holds(account.start_ns)
        cost = cost_to_host(process, waiting | account.running(kernels))
        return cls(cost, per_step) if cost.reaches(_LEAST_SHARE) else None

    def describe(self, program: Program) -> Wording:
        return Wording(
            f"The optimizer launched {self.kernels_per_step:,} kernels a step, one parameter at a "
            f"time, and took {self.cost.share_in_words}.",
            "Build it with `fused=True` or `foreach=True`, which update all parameters in a few "
            "kernels.",
            hint="Try `fused=True` for the optimizer",
        )
