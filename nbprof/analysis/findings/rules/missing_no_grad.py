"""Autograd records graphs, and keeps their activations, for a backward pass that never comes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.core.graph_nodes import node_makers
from nbprof.analysis.findings.cost import Cost, line_at
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Tier, Wording
from nbprof.analysis.findings.rules.training_mode import may_be_training
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.phases import PHASES
from nbprof.model.columns import Ints
from nbprof.units import counted, size

_FEWEST_PASSES = 3
_FEWEST_NODES = 20


@dataclass(frozen=True)
class MissingNoGrad(Rule):
    name, tier, frameworks = "missing-no-grad", Tier.MISTAKE, ("PyTorch",)
    needs_idle_time = False

    nodes: int
    is_inference: bool
    """Whether the model was in evaluation mode, which leaves little doubt."""
    is_on_one_line: bool
    grown_bytes: int

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        trace, made_ns = process.trace, _unused_nodes_ns(process)
        calls = [each for each in trace.facts.model_calls if each.records_graphs]
        if process.program.trains:
            evaluation = process.phases.spans[PHASES.index("evaluation")]
            made_ns = made_ns[evaluation.holds(made_ns)]
            calls = [c for c in calls if evaluation.holds(np.array([c.time_ns]))[0]]
        is_inference = bool(calls) and not any(each.in_training_mode for each in calls)
        # A few passes, or those of a trace that was cut, may be for a backward pass still to come.
        is_repeated = (
            len(calls) >= _FEWEST_PASSES if trace.is_live else len(made_ns) >= _FEWEST_NODES
        )
        if not len(made_ns) or not (is_inference or (is_repeated and not process.is_partial)):
            return None
        if may_be_training(process):
            return None
        called_ns = np.array([each.time_ns for each in calls], np.int64)
        line = line_at(process, called_ns if calls else made_ns)
        stacks = process.host.stack_at(called_ns)
        grown = (
            (row.allocated_after_bytes or 0) - row.allocated_before_bytes
            for row in process.memory
            if row.allocated_before_bytes is not None and not process.program.trains
        )
        cost = Cost(line=line, worst_ns=(int(made_ns.min()), int(made_ns.max())))
        return cls(
            cost, len(made_ns), is_inference, len(set(stacks.tolist())) == 1, max(grown, default=0)
        )

    def describe(self, program: Program) -> Wording:
        grew = f" Tensors grew by {size(self.grown_bytes)}." if self.grown_bytes >= 2**20 else ""
        condition = "Run" if self.is_inference else "Unless a backward pass comes later, run"
        fix = program.code.at(self.cost.line).within("with torch.no_grad():")
        return Wording(
            "Autograd records graphs that no backward pass uses",
            f"It recorded {counted(self.nodes, 'operation')}, and keeps their activations for as "
            f"long as a result lives.{grew}",
            f"{condition} this under `torch.no_grad()`.",
            program.code.importing(fix) if self.is_on_one_line else (),
            try_with="" if program.trains else "--no-grad",
        )


def _unused_nodes_ns(process: ProcessAnalysis) -> Ints:
    """Find when each node was made that no backward pass ran."""
    events = process.events
    makers = node_makers(events, process.host.main_lane)
    is_used = np.isin(events.sequence[makers], events.sequence[events.forward_thread > 0])
    made_ns: Ints = events.start_ns[makers[~is_used]]
    return made_ns
