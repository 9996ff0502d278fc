"""A compiler keeps compiling the same function again."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import ALL_TRACED_TIME, cost_of
from nbprof.analysis.findings.program import COMPILERS, Program
from nbprof.analysis.findings.recompile_reasons import explain_guard
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.window import Window
from nbprof.model.intervals import Intervals
from nbprof.model.markers import MADE_ANEW, Compile

_LEAST_SHARE = 0.05
_ADVICE_FOR_KERAS = (
    "A model compiles for each new shape of batch, such as a short last one. Run it again to "
    "leave that out, or pad the batches to a few fixed shapes."
)
_GENERAL_ADVICE = {
    "tf.function": (
        "Pass tensors instead of Python numbers, and give it an `input_signature` with None for "
        "the sizes that change."
    ),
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
    """The one that recompiled most often, which was `own_count` times."""
    own_count: int
    reason: str | None

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        trace = process.trace
        recompiles = [each for each in trace.compiles if each.recompile]
        start_ns = np.array([each.start_ns for each in recompiles], np.int64)
        duration_ns = np.array([each.duration_ns for each in recompiles], np.int64)
        if not recompiles or _is_warmup(process, recompiles):
            return None
        spans, judged = Intervals.union(start_ns, start_ns + duration_ns), process
        # Steps that recompile can look like warm-up, and so lie outside the window.
        if spans.intersection(trace.traced).minus(process.window.spans).total_ns:
            judged = process.with_window(Window(trace.traced, name=ALL_TRACED_TIME, is_apart=True))
        cost = cost_of(judged, process.account.is_idle, within=spans)
        if not cost.reaches(_LEAST_SHARE):
            return None
        ((function, own_count),) = Counter(each.function for each in recompiles).most_common(1)
        reasons = (r.reason for r in reversed(recompiles) if r.function == function and r.reason)
        return cls(cost, len(recompiles), function, own_count, next(reasons, None))

    def describe(self, program: Program) -> Wording:
        compiler = COMPILERS.get(program.framework or "", "torch.compile")
        reason, advice = explain_guard(self.reason or "") or (
            self.reason,
            _GENERAL_ADVICE[compiler],
        )
        if program.library == "Keras":
            advice = _ADVICE_FOR_KERAS
        elif reason == MADE_ANEW:
            advice = (
                f"Make the function once, outside the loop, or put its caller under `{compiler}`."
            )
        why = f" The last time, {reason}." if reason else ""
        what = self.function + f" {self.count:,} times" * (self.count > 1)
        if self.own_count < self.count:
            what = f"{self.count:,} times, most often {self.function}"
        subject = "JAX" if program.framework == "JAX" else f"`{compiler}`"
        title = (
            "A function is compiled again and again"
            if self.count > 1
            else "A function is compiled again"
        )
        return Wording(title, f"{subject} recompiled {what}.{why}", advice)


def _is_warmup(process: ProcessAnalysis, recompiles: list[Compile]) -> bool:
    """Whether the recompiles are only warm-up, as when a second shape makes Dynamo generalise."""
    steps = process.steps
    is_once_each = len({each.function for each in recompiles}) == len(recompiles)
    return is_once_each and len(steps) > 2 and recompiles[-1].start_ns < steps[2].start_ns
