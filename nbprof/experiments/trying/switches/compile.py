"""`--compile`: each model compiled. Dynamo is never reset, so the user's graphs stay."""

from __future__ import annotations

from typing import Any

from nbprof.analysis.findings.fixes import settings
from nbprof.analysis.findings.fixes.edits import Change
from nbprof.analysis.findings.program import Program
from nbprof.experiments.trying.outcomes import Obstacle, Run
from nbprof.experiments.trying.switches.base import Call, Switch


class Compile(Switch):
    why_no_effect = "No compiled code ran."

    def obstacle(self) -> Obstacle | None:
        if not self.process.program.can_compile:
            return Obstacle("refused", "This model cannot be compiled on this GPU.")
        return None

    def is_on(self, run: Run) -> bool:
        return run.process.program.is_compiled

    def change(self, program: Program) -> Change:
        return settings.compiled(program, program.line_of_the_model)

    def around_model(self, model: Any, forward: Call) -> Call:
        """This takes the place of `forward`, so it must be the first switch."""
        compiled: Call = self.torch.compile(model)
        return compiled
