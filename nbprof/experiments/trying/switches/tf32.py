"""`--tf32`: float32 matrix products on the tensor cores."""

from __future__ import annotations

from contextlib import ExitStack

from nbprof.analysis.core.precision import fp32_products
from nbprof.analysis.findings.fixes import settings
from nbprof.analysis.findings.fixes.edits import Change
from nbprof.analysis.findings.program import Program
from nbprof.experiments.trying.outcomes import Obstacle, Run
from nbprof.experiments.trying.switches.base import Switch
from nbprof.model.roles import Precision, Role


class Tf32(Switch):
    why_no_effect = "No matrix product ran in float32."

    def obstacle(self) -> Obstacle | None:
        program = self.process.program
        if program.device == "cuda" and program.card.has_tf32:
            return None
        owner = program.card.name if program.device == "cuda" else "CPU"
        return Obstacle("no_effect", f"The {owner} has no TF32.")

    def is_on(self, run: Run) -> bool:
        """A kernel's name need not show its precision, so float32 inputs count too."""
        trace, events = run.process.trace, run.process.events
        named = events.has(Role.MATRIX_PRODUCT) & (events.precision == Precision.TF32.value)
        products = named | fp32_products(trace, run.process.links)
        return bool(trace.settings.tf32_allowed and products.any())

    def change(self, program: Program) -> Change:
        return settings.tf32(program, program.line_of_the_model)

    def begin(self, undo: ExitStack) -> None:
        """The snapshot undoes this, with the newer switches that it also sets."""
        self.torch.set_float32_matmul_precision("high")
