"""The kernels are so short that the host cannot launch them fast enough."""

import numpy as np

from nbprof.analysis.evidence import Diagnosis, Evidence
from nbprof.analysis.idle import Cause
from nbprof.analysis.rules import slow_optimizer
from nbprof.analysis.rules.python_bound import long_python_stretches
from nbprof.analysis.rules.wording import INFLATED, share_of_time
from nbprof.model.events import NONE, Kind
from nbprof.units import duration

_LEAST_SHARE = 0.20
_LONGEST_MEDIAN_KERNEL_NS = 25_000
_FEWEST_KERNELS = 50
_COMPILING = {
    "PyTorch": (
        'use torch.compile(mode="reduce-overhead"), which replays CUDA graphs',
        "torch.compile",
    ),
    "XLA": ("put the whole step under one jax.jit, with jax.lax.scan for its loops", "jax.jit"),
}


def check(evidence: Evidence) -> Diagnosis | None:
    events, idle = evidence.trace.events, evidence.idle
    kernel_ns = events.duration_ns[(events.kind == Kind.KERNEL) & evidence.is_judged]
    if not evidence.knows_idle_time or len(kernel_ns) < _FEWEST_KERNELS:
        return None
    # The Python between one operator and the next is part of the cost of launching.
    glue = (idle.cause == Cause.PYTHON) & ~long_python_stretches(evidence)
    pieces = (idle.cause == Cause.LAUNCH) | glue
    if slow_optimizer.check(evidence):
        pieces &= evidence.host.optimizing.index_at(idle.start_ns) == NONE
    stake, median_ns = evidence.idle_stake(pieces), int(np.median(kernel_ns))
    if median_ns > _LONGEST_MEDIAN_KERNEL_NS or not stake.reaches(_LEAST_SHARE):
        return None
    return Diagnosis(
        "launch-bound",
        stake,
        f"The median of {len(kernel_ns):,} kernels ran for {duration(median_ns)}, and the GPU "
        f"waited for the next launch for {share_of_time(evidence, stake)}. {INFLATED}",
        "Give each launch more work: use larger batches, replace loops over tensors with batched "
        f"operators, or {_COMPILING[evidence.trace.framework][0]}.",
        brief="launching small kernels",
        hint=f"try larger batches or {_COMPILING[evidence.trace.framework][1]}",
    )
