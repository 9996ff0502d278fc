"""The kernels are so short that the host cannot launch them fast enough."""

import re

import numpy as np

from nbprof.analysis.evidence import Diagnosis, Evidence
from nbprof.analysis.idle import Cause
from nbprof.analysis.names import is_on_amd, named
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
    "XLA": (
        "if the step is not yet one jax.jit, make it one, with jax.lax.scan for its loops",
        "one jax.jit for the step",
    ),
}
_GRAPH_LAUNCH = re.compile("GraphLaunch")
_WITHOUT_GRAPHS = (
    " No CUDA graph ran. Older releases of JAX turn theirs off while they are traced, so a jitted "
    "step may not wait like this otherwise: time it without profiling first."
)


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
    trace = evidence.trace
    may_lack_graphs = trace.framework == "XLA" and not is_on_amd(trace)
    may_lack_graphs &= not named(trace, Kind.RUNTIME, _GRAPH_LAUNCH).any()
    return Diagnosis(
        "launch-bound",
        stake,
        f"The median of {len(kernel_ns):,} kernels ran for {duration(median_ns)}, and the GPU "
        f"waited for the next launch for {share_of_time(evidence, stake)}. {INFLATED}"
        + (_WITHOUT_GRAPHS if may_lack_graphs else ""),
        "Give each launch more work: use larger batches, replace loops over tensors with batched "
        f"operators, or {_COMPILING[trace.framework][0]}.",
        brief="launching small kernels",
        hint=f"try larger batches or {_COMPILING[trace.framework][1]}",
    )
