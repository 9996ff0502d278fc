"""`torch.compile` or `jax.jit` keeps compiling the same function again."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.rules.base import Rule, Wording
from nbprof.analysis.rules.cost import Cost, top_line
from nbprof.model.markers import Compile
from nbprof.units import counted, duration

_LEAST_SHARE = 0.05
_WORDS = {
    "PyTorch": (
        "torch.compile",
        "Pad inputs to a few fixed shapes or compile with dynamic=True, and pass numbers that "
        "change as tensors.",
        "try fixed shapes or dynamic=True",
    ),
    "XLA": (
        "jax.jit",
        "Pad inputs to a few fixed shapes, keep values that change out of static_argnums, and "
        "call jax.jit once, outside the loop.",
        "try fixed shapes",
    ),
}


@dataclass(frozen=True)
class Recompile(Rule):
    name = "recompile"
    needs_idle_time = False

    count: int
    function: str
    reason: str | None
    library: str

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
        cost = Cost(
            total_ns=int(cost_ns.sum()),
            share=int(cost_ns.sum()) / trace.traced.total_ns,
            line=top_line(process, process.host.stack_at(start_ns), cost_ns),
            worst_ns=(worst.start_ns, worst.start_ns + worst.duration_ns),
            is_of_all_time=True,
        )
        if not cost.reaches(_LEAST_SHARE):
            return None
        function = Counter(each.function for each in recompiles).most_common(1)[0][0]
        reasons = (r.reason for r in reversed(recompiles) if r.function == function and r.reason)
        return cls(cost, len(recompiles), function, next(reasons, None), trace.framework)

    def describe(self) -> Wording:
        compiler, advice, hint = _WORDS[self.library]
        why = f" Why: {self.reason}." if self.reason else ""
        message = (
            f"{compiler} recompiled {counted(self.count, 'time')}, for "
            f"{duration(self.cost.total_ns)}, most often {self.function}.{why}"
        )
        return Wording(message, advice, "recompiling", hint)


def _is_warmup(process: ProcessAnalysis, recompiles: list[Compile]) -> bool:
    """Whether the recompiles are only warm-up, as when a second shape makes Dynamo generalise."""
    steps = process.steps
    is_once_each = len({each.function for each in recompiles}) == len(recompiles)
    return is_once_each and len(steps) > 2 and recompiles[-1].start_ns < steps[2].start_ns
