"""`--workers`: the number of the DataLoader's worker processes."""

from __future__ import annotations

from typing import Any

from nbprof.analysis.findings.fixes.edits import Change
from nbprof.analysis.findings.program import Program
from nbprof.experiments.trying.outcomes import Obstacle, Run
from nbprof.experiments.trying.switches.base import NO_LOADER, Switch
from nbprof.patching import set_items

_DEFAULT_PREFETCH = 2


class Workers(Switch):
    is_seen_in_operators = False
    why_no_effect = "The DataLoader kept its own number."

    def obstacle(self) -> Obstacle | None:
        if (loader := self.baseline.loader) is None:
            return Obstacle("no_effect", NO_LOADER)
        if loader.is_iterable and loader.workers < 2 <= (self.value or 0):
            return Obstacle("refused", "Each worker might give the whole `IterableDataset`.")
        return None

    def is_on(self, run: Run) -> bool:
        return run.loader is not None and run.loader.workers == self.value

    def change(self, program: Program) -> Change:
        values = {"num_workers": self.value, "persistent_workers": bool(self.value)}
        return self.baseline.loader_change(program, **values)

    def on_loader(self, loader: Any) -> None:
        prefetch = (loader.prefetch_factor or _DEFAULT_PREFETCH) if self.value else None
        values = {"num_workers": self.value, "persistent_workers": bool(self.value)}
        set_items(self.undo, vars(loader), **values, prefetch_factor=prefetch)
