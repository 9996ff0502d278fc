"""`torch.compile` or `jax.jit` keeps compiling the same function again."""

from collections import Counter

import numpy as np

from nbprof.analysis.evidence import Diagnosis, Evidence, Stake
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


def check(evidence: Evidence) -> Diagnosis | None:
    traced = evidence.trace.traced
    recompiles = [each for each in evidence.trace.compiles if each.recompile]
    start_ns = np.array([each.start_ns for each in recompiles], np.int64)
    duration_ns = np.array([each.duration_ns for each in recompiles], np.int64)
    cost_ns = traced.covered_within(start_ns, start_ns + duration_ns)
    if not cost_ns.any() or _is_settling_in(evidence, recompiles):
        return None
    # Against all the traced time: steps that recompile would themselves pass for warm-up.
    worst = recompiles[cost_ns.argmax()]
    stake = Stake(
        total_ns=int(cost_ns.sum()),
        share=int(cost_ns.sum()) / traced.total_ns,
        line=evidence.top_line(evidence.host.stack_at(start_ns), cost_ns),
        example_ns=(worst.start_ns, worst.start_ns + worst.duration_ns),
        is_of_all_time=True,
    )
    if not stake.reaches(_LEAST_SHARE):
        return None
    function = Counter(each.function for each in recompiles).most_common(1)[0][0]
    reason = next((r.reason for r in recompiles[::-1] if r.function == function and r.reason), None)
    compiler, advice, hint = _WORDS[evidence.trace.framework]
    return Diagnosis(
        "recompile",
        stake,
        f"{compiler} recompiled {counted(len(recompiles), 'time')}, for "
        f"{duration(stake.total_ns)}, most often {function}." + f" Why: {reason}." * bool(reason),
        advice,
        brief="recompiling",
        hint=hint,
    )


def _is_settling_in(evidence: Evidence, recompiles: list[Compile]) -> bool:
    """A second shape makes Dynamo compile once more, for all shapes. That is warm-up."""
    steps = evidence.steps
    is_once_each = len({each.function for each in recompiles}) == len(recompiles)
    return is_once_each and len(steps) > 2 and recompiles[-1].start_ns < steps[2].start_ns
