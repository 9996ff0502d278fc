"""The host cannot launch kernels as fast as the GPU runs them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import cost_to_host, launching
from nbprof.analysis.findings.fixes import keras, settings
from nbprof.analysis.findings.fixes.edits import Change
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Tier, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.causes import Cause
from nbprof.model.events import Kind
from nbprof.units import duration

_LEAST_SHARE, _FEWEST_KERNELS = 0.20, 10
# Kept for Colab's JAX 0.7.
_WITHOUT_GRAPHS = (
    " No CUDA graph ran. Older releases of JAX turn theirs off while they are traced, so a jitted "
    "step may not wait like this otherwise: time it without profiling first."
)
_BATCH_SIZES = {"Transformers": "`per_device_train_batch_size`", "pipeline": "`batch_size`"}


@dataclass(frozen=True)
class LaunchBound(Rule):
    name, label, tier = "launch-bound", "launching", Tier.TUNING

    median_ns: int
    knows_overhead: bool

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        kernel_ns = process.events.duration_ns[process.events.is_a(Kind.KERNEL) & process.in_window]
        if len(kernel_ns) < _FEWEST_KERNELS:
            return None
        cost = cost_to_host(process, launching(process))
        # First calls and set-up can dilute it, but it is what the code is left with after them.
        dwarfs_the_work = cost.ns > 2 * process.breakdown.ns_by_cause[Cause.COMPUTE]
        if not cost.reaches(_LEAST_SHARE / 2 if dwarfs_the_work else _LEAST_SHARE):
            return None
        return cls(cost, int(np.median(kernel_ns)), process.overhead is not None)

    def describe(self, program: Program) -> Wording:
        may_lack_graphs = program.framework == "JAX" and not (
            program.card.is_amd or program.uses_graphs
        )
        batch = _BATCH_SIZES.get(program.library or "", "batch")
        other = self._other_way(program)
        ways = ", or ".join(filter(None, [batch, other.words]))
        advice = f"Give each launch more work with a larger {ways}."
        if program.library == "Keras":
            run = program.facts.keras
            is_done = not run or run.is_jitted or run.runs_eagerly
            other = (keras.fewer_steps if is_done else keras.jitted)(program, self.cost.line)
            advice = other.sentence
        return Wording(
            "The host launches kernels more slowly than the GPU runs them",
            f"The median kernel ran for {duration(self.median_ns)}."
            + ("" if self.knows_overhead else " Profiling slows launches by an unknown amount.")
            + (_WITHOUT_GRAPHS if may_lack_graphs else ""),
            advice,
            other.fix,
            brief="waiting for the host to launch kernels",
            try_with=f"{self._larger_batch(program)} {other.try_with}".strip(),
        )

    def _larger_batch(self, program: Program) -> str:
        loader = settings.main_loader(program, self.cost.line)
        if not (loader and loader.batch_size):
            return ""
        return settings.of_the_loader(program, None, batch_size=4 * loader.batch_size).try_with

    def _other_way(self, program: Program) -> Change:
        if program.framework == "JAX":
            return Change("put more into each jitted call, as with `jax.lax.scan`")
        if program.framework == "TensorFlow":
            return Change("fuse them with `tf.function(jit_compile=True)`")
        if program.uses_graphs:
            return Change("capture more of the work in the CUDA graphs")
        if program.framework != "PyTorch":
            return Change("fuse small kernels into larger ones, or replay them as a CUDA graph")
        if not program.can_compile or program.library == "pipeline":
            return Change("")
        if calls := (here := program.code.at(self.cost.line)).calls("generate"):
            fix = here.with_arguments(calls, {"cache_implementation": '"static"'})
            return Change("use a static cache, with which Transformers replays CUDA graphs", fix)
        if program.generates:
            return Change(
                "give the cache a fixed size, so that a pass can be replayed as a CUDA graph"
            )
        if program.is_compiled:
            return Change('compile with `mode="reduce-overhead"`, which replays CUDA graphs')
        change = settings.compiled(program, self.cost.line, "reduce-overhead")
        return change._replace(words=f"{change.words}, which replays CUDA graphs")
