"""`--batch`: the DataLoader's batch size."""

from __future__ import annotations

from typing import Any

from nbprof.analysis.findings.fixes.edits import Change
from nbprof.analysis.findings.program import Program
from nbprof.experiments.trying.outcomes import Obstacle, Run
from nbprof.experiments.trying.switches.base import NO_LOADER, Switch
from nbprof.patching import set_items


class Batch(Switch):
    is_seen_in_operators, changes_batches = False, True
    why_no_effect = "The DataLoader kept its own size."

    def obstacle(self) -> Obstacle | None:
        loader, program = self.baseline.loader, self.process.program
        if program.library == "pipeline":
            return Obstacle(
                "refused",
                "A pipeline collates by its `batch_size`. Sweep that with %%gputimeit --over.",
            )
        if loader is None:
            return Obstacle("no_effect", NO_LOADER)
        if loader.batch_size is None:
            return Obstacle("refused", "The DataLoader does not make its own batches.")
        if program.is_compiled:
            return Obstacle(
                "refused", "Another size would change how the model is compiled from now on."
            )
        if not (self.baseline.timing and self.baseline.timing.samples):
            return Obstacle("refused", "The samples of a step could not be counted.")
        return None

    def is_on(self, run: Run) -> bool:
        return run.loader is not None and run.loader.batch_size == self.value

    def change(self, program: Program) -> Change:
        change = self.baseline.loader_change(program, batch_size=self.value)
        if any("batch_sampler" in edit.code for edit in change.fix):
            return Change(f"give the batch sampler a size of {self.value}")
        return change

    def on_loader(self, loader: Any) -> None:
        set_items(self.undo, vars(loader.batch_sampler), batch_size=self.value)
        if loader.batch_size:  # Accelerate's has only the sampler's.
            set_items(self.undo, vars(loader), batch_size=self.value)
