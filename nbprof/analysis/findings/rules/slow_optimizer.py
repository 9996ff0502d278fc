"""The optimizer's update takes long, and has a faster form."""

from dataclasses import dataclass
from typing import Self

from nbprof.analysis.findings.cost import cost_to_host
from nbprof.analysis.findings.fixes import settings
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import NONE
from nbprof.model.events import Kind
from nbprof.model.roles import Role
from nbprof.units import counted

_LEAST_SHARE, _LEAST_SHARE_IF_BATCHED = 0.10, 0.25
_FEWEST_KERNELS_A_STEP = 20


@dataclass(frozen=True)
class SlowOptimizer(Rule):
    name, label = "slow-optimizer", "optimizer"

    kernels_per_step: int
    is_batched: bool
    class_name: str

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        trace, spans, program = process.trace, process.host.optimizing, process.program
        inside = spans.index_at(process.host.time_ns) != NONE
        kernels = inside & trace.events.is_a(Kind.KERNEL)
        if not kernels.any() or (inside & trace.events.has(Role.COMPILED_KERNEL)).any():
            return None
        per_step, class_name = int(kernels.sum()) // len(spans), program.optimizer or "optimizer"
        is_batched = bool((inside & trace.events.has(Role.ATEN_FOREACH, Role.MULTI_TENSOR)).any())
        if is_batched and not program.can_fuse_optimizer:
            return None
        if not is_batched and per_step < _FEWEST_KERNELS_A_STEP:
            return None
        account = process.account
        # A piece can begin in the update and run on into whatever follows.
        is_inside = 2 * spans.covered_within(account.start_ns, account.end_ns) > account.duration_ns
        waiting = account.is_idle & is_inside
        cost = cost_to_host(process, waiting | account.running(kernels))
        is_slow = cost.reaches(_LEAST_SHARE_IF_BATCHED if is_batched else _LEAST_SHARE)
        return cls(cost, per_step, is_batched, class_name) if is_slow else None

    def describe(self, program: Program) -> Wording:
        change = settings.faster_optimizer(program, self.cost.line)
        how = "" if self.is_batched else ", one parameter at a time"
        return Wording(
            "The optimizer's update is slow",
            f"{self.class_name} launched {counted(self.kernels_per_step, 'kernel')} a step{how}.",
            change.sentence
            if change
            else "It may have no batched form. Update less often, by accumulating gradients.",
            change.fix if change else (),
            brief="in the optimizer's update",
            try_with=change.try_with if change else "",
        )
