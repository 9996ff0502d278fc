"""The kernels are so short that the host cannot launch them fast enough."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import Cost, cost_to_host
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Found, Rule, Wording
from nbprof.analysis.findings.rules.tensor_loop import TensorLoop
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.causes import Cause
from nbprof.model.events import Kind
from nbprof.units import duration

_LEAST_SHARE = 0.20
_LONGEST_MEDIAN_KERNEL_NS = 25_000
_FEWEST_KERNELS = 50
# Kept for Colab's JAX 0.7.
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
    knows_overhead: bool

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        account, host = process.account, process.host
        kernel_ns = process.events.duration_ns[process.events.is_a(Kind.KERNEL) & process.in_window]
        if len(kernel_ns) < _FEWEST_KERNELS:
            return None
        # The Python between one operator and the next is part of the cost of launching.
        pieces = account.has(Cause.PYTHON) & ~host.in_long_stretch(account.start_ns)
        pieces |= account.has(Cause.LAUNCH)
        cost, median_ns = cost_to_host(process, pieces), int(np.median(kernel_ns))
        if median_ns > _LONGEST_MEDIAN_KERNEL_NS or not cost.reaches(_LEAST_SHARE):
            return None
        outside = cost_to_host(process, pieces & ~host.optimizing.holds(account.start_ns))
        return cls(cost, outside, len(kernel_ns), median_ns, process.overhead is not None)

    def without_overlap(self, found: Found, index: int) -> Self | None:
        cost = self.cost_outside_optimizer if index in found["slow-optimizer"] else self.cost
        loop = found["tensor-loop"].get(index)
        # Only the loop's finding puts the backward pass's launches on the lines that caused them.
        if isinstance(loop, TensorLoop) and loop.has_backward and 2 * loop.cost.ns > cost.ns:
            return None
        return replace(self, cost=cost) if cost.reaches(_LEAST_SHARE) else None

    def describe(self, program: Program) -> Wording:
        may_lack_graphs = program.framework == "JAX" and not (
            program.card.is_amd or program.uses_graphs
        )
        return Wording(
            f"The median kernel, of {self.kernels:,}, ran for {duration(self.median_ns)}, and the "
            f"GPU waited for the next launch for {self.cost.share_in_words}."
            + ("" if self.knows_overhead else " Profiling inflates this, by an unknown amount.")
            + (_WITHOUT_GRAPHS if may_lack_graphs else ""),
            *_advice(program),
        )


def _advice(program: Program) -> tuple[str, str]:
    batches = "Give each launch more work, with larger batches"
    if program.framework == "JAX":
        return (
            f"{batches}. Put more into each jitted call too, with `jax.lax.scan` for loops.",
            "Try larger batches, or more work in each jitted call",
        )
    if program.generates and not program.uses_graphs:
        return (
            "Each token needs many small kernels. With a static cache they can be replayed as a "
            'CUDA graph: in Transformers, pass `cache_implementation="static"` to `generate()`. '
            "Generating several sequences at once also costs little more than one.",
            "Try a static cache with CUDA graphs, or a larger batch",
        )
    if program.uses_graphs:
        return f"{batches}, or capture more of the work in the CUDA graphs.", "Try larger batches"
    if program.framework != "PyTorch":
        return (
            "Launch less often: fuse small kernels into larger ones, or replay them as a CUDA "
            "graph.",
            "Try fewer, larger kernels or a CUDA graph",
        )
    if program.is_compiled:
        return (
            f"{batches}, or replay the launches as CUDA graphs. For compiled code, pass "
            '`mode="reduce-overhead"`.',
            "Try larger batches or CUDA graphs",
        )
    return (
        f"{batches}, or replay the launches as CUDA graphs with "
        '`torch.compile(mode="reduce-overhead")`.',
        "Try larger batches, or `torch.compile` with CUDA graphs",
    )
