"""`torch.compile` or `jax.jit` keeps compiling the same function again."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import ALL_TRACED_TIME, Cost, CostExtent, time_by_line
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.recompile_reasons import explain_guard
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.causes import Cause
from nbprof.model.intervals import Intervals
from nbprof.model.markers import Compile

_LEAST_SHARE = 0.05
_GENERAL_ADVICE = {
    "torch.compile": (
        "Pad inputs to a few fixed shapes or compile with `dynamic=True`, and pass numbers that "
        "change as tensors."
    ),
    "jax.jit": (
        "Pad inputs to a few fixed shapes, keep values that change out of `static_argnums`, and "
        "call `jax.jit` once, outside the loop."
    ),
}


@dataclass(frozen=True)
class Recompile(Rule):
    name = "recompile"
    needs_idle_time = is_about_time = False

    count: int
    function: str
    reason: str | None

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        trace = process.trace
        recompiles = [each for each in trace.compiles if each.recompile]
        start_ns = np.array([each.start_ns for each in recompiles], np.int64)
        duration_ns = np.array([each.duration_ns for each in recompiles], np.int64)
        cost_ns = trace.traced.covered_within(start_ns, start_ns + duration_ns)
        if not cost_ns.any() or _is_warmup(process, recompiles):
            return None
        # The share is of all traced time, because steps that recompile look like warm-up.
        worst = recompiles[cost_ns.argmax()]
        by_line = time_by_line(process, process.host.stack_at(start_ns), cost_ns)
        cost = Cost(
            ns=int(cost_ns.sum()),
            window_ns=trace.traced.total_ns,
            window_name=ALL_TRACED_TIME,
            total_ns=int(cost_ns.sum()),
            ns_by_cause={Cause.COMPILE: int(cost_ns.sum())},
            ns_by_line=by_line,
            line=next(iter(by_line), None),
            worst_ns=(worst.start_ns, worst.start_ns + worst.duration_ns),
            extent=CostExtent.all_within(
                process, Intervals.union(start_ns, start_ns + duration_ns)
            ),
        )
        if not cost.reaches(_LEAST_SHARE):
            return None
        function = Counter(each.function for each in recompiles).most_common(1)[0][0]
        reasons = (r.reason for r in reversed(recompiles) if r.function == function and r.reason)
        return cls(cost, len(recompiles), function, next(reasons, None))

    def describe(self, program: Program) -> Wording:
        compiler = "jax.jit" if program.framework == "JAX" else "torch.compile"
        reason, advice = explain_guard(self.reason or "") or (
            self.reason,
            _GENERAL_ADVICE[compiler],
        )
        why = f" The last time, {reason}." if reason else ""
        what = (
            f"{self.count:,} times, most often {self.function}" if self.count > 1 else self.function
        )
        message = f"`{compiler}` recompiled {what}, for {self.cost.share_in_words}.{why}"
        return Wording(message, advice, "Try to stop the recompiles")


def _is_warmup(process: ProcessAnalysis, recompiles: list[Compile]) -> bool:
    """Whether the recompiles are only warm-up, as when a second shape makes Dynamo generalise."""
    steps = process.steps
    is_once_each = len({each.function for each in recompiles}) == len(recompiles)
    return is_once_each and len(steps) > 2 and recompiles[-1].start_ns < steps[2].start_ns
