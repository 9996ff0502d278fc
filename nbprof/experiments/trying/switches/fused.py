"""`--fused`: the optimizer's update in one kernel."""

from __future__ import annotations

from typing import Any

from nbprof.analysis.findings.fixes import settings
from nbprof.analysis.findings.fixes.edits import Change
from nbprof.analysis.findings.program import Program
from nbprof.experiments.trying import private
from nbprof.experiments.trying.outcomes import Obstacle, Run
from nbprof.experiments.trying.switches.base import Switch
from nbprof.patching import set_items


class Fused(Switch):
    why_no_effect = "No fused update ran."

    def obstacle(self) -> Obstacle | None:
        program = self.process.program
        if program.optimizer is None:
            return Obstacle("no_effect", "No optimizer took a step.")
        if "fused" not in program.optimizer_takes:
            return Obstacle("no_effect", f"{program.optimizer} has no fused form.")
        return None

    def is_on(self, run: Run) -> bool:
        return run.process.program.has_fused_updates

    def change(self, program: Program) -> Change:
        change = settings.faster_optimizer(program, program.line_of_the_model)
        assert change
        return change

    def before_update(self, optimizer: Any) -> None:
        is_the_one = type(optimizer).__name__ == self.process.program.optimizer
        for group in optimizer.param_groups if is_the_one else ():
            if not group.get("fused"):
                set_items(self.undo, vars(optimizer), **{private.TAKES_SCALED_GRADIENTS: True})
                set_items(self.undo, group, fused=True, foreach=None)
                for weight in group["params"]:
                    if "step" in (state := optimizer.state.get(weight, {})):
                        state["step"] = state["step"].to(weight.device, self.torch.float32)
