"""`--no-grad`: no graphs recorded, around each model's call."""

from __future__ import annotations

from typing import Any

from nbprof.analysis.core.graph_nodes import node_makers
from nbprof.analysis.findings.fixes.edits import Change
from nbprof.analysis.findings.program import Program
from nbprof.experiments.trying.outcomes import Obstacle, Run
from nbprof.experiments.trying.switches.base import Call, Switch


class NoGrad(Switch):
    why_no_effect = "Graphs were still recorded."

    def obstacle(self) -> Obstacle | None:
        if self.baseline.trains or self.process.program.trains:
            return Obstacle("refused", "The cell runs a backward pass.")
        return None

    def is_on(self, run: Run) -> bool:
        return not len(node_makers(run.process.events, run.process.host.main_lane))

    def change(self, program: Program) -> Change:
        fixes = [
            program.code.at(each).within("with torch.no_grad():")
            for each in program.lines_of_models
        ]
        fix = tuple(dict.fromkeys(sum(fixes, ()))) if all(fixes) else ()
        return Change("run the model under `torch.no_grad()`", program.code.importing(fix))

    def around_model(self, model: Any, forward: Call) -> Call:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self.torch.no_grad():
                return forward(*args, **kwargs)

        return call
