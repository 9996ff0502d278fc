"""The kernels are so short that the host cannot launch them fast enough."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nbprof.analysis.core.names import is_on_amd, named
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.rules.base import INFLATED, Found, Rule, Wording
from nbprof.analysis.rules.cost import Cost, cost_of_idle
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import NONE
from nbprof.model.events import Kind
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


@dataclass(frozen=True)
class LaunchBound(Rule):
    name = "launch-bound"

    cost_outside_optimizer: Cost
    kernels: int
    median_ns: int
    library: str
    may_lack_graphs: bool

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        trace, idle, host = process.trace, process.idle, process.host
        kernel_ns = process.events.duration_ns[process.events.is_a(Kind.KERNEL) & process.in_window]
        if len(kernel_ns) < _FEWEST_KERNELS:
            return None
        # The Python between one operator and the next is part of the cost of launching.
        is_long = idle.in_long_python_stretches(host.in_calls, trace.wall_ns)
        pieces = (idle.cause == Cause.LAUNCH) | ((idle.cause == Cause.PYTHON) & ~is_long)
        cost, median_ns = cost_of_idle(process, pieces), int(np.median(kernel_ns))
        if median_ns > _LONGEST_MEDIAN_KERNEL_NS or not cost.reaches(_LEAST_SHARE):
            return None
        outside = cost_of_idle(process, pieces & (host.optimizing.index_at(idle.start_ns) == NONE))
        may_lack_graphs = trace.framework == "XLA" and not is_on_amd(trace)
        may_lack_graphs &= not named(trace, Kind.RUNTIME, _GRAPH_LAUNCH).any()
        return cls(cost, outside, len(kernel_ns), median_ns, trace.framework, may_lack_graphs)

    def beside(self, found: Found, index: int) -> Self | None:
        cost = self.cost_outside_optimizer if index in found["slow-optimizer"] else self.cost
        return replace(self, cost=cost) if cost.reaches(_LEAST_SHARE) else None

    def describe(self) -> Wording:
        compiling, compiling_in_brief = _COMPILING[self.library]
        return Wording(
            f"The median of {self.kernels:,} kernels ran for {duration(self.median_ns)}, and the "
            f"GPU waited for the next launch for {self.cost.share_in_words}. {INFLATED}"
            + (_WITHOUT_GRAPHS if self.may_lack_graphs else ""),
            "Give each launch more work: use larger batches, replace loops over tensors with "
            f"batched operators, or {compiling}.",
            brief="launching small kernels",
            hint=f"try larger batches or {compiling_in_brief}",
        )
