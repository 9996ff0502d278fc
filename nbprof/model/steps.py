"""What counts as a step, both for --skip and --steps and for analysis. It imports no numpy."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class StepCounter:
    """Counts steps from marks, optimizer updates and batches, given in time order.

    A step ends at each `nbprof.step()`. With no such marks, it ends at each update by an optimizer,
    unless every batch gets the same number of updates, as in a GAN: those make one step.
    """

    updates_per_step: int = 1
    marks: int = 0
    updates: int = 0
    _updates_at_last_batch: int | None = None
    _batches_with_updates: int = 0
    _updates_per_batch: int = 0
    """0 once batches have differed."""

    @property
    def count(self) -> int:
        return self.count_since(StepCounter())

    def count_since(self, earlier: StepCounter) -> int:
        if self.marks:
            return self.marks - earlier.marks
        return (self.updates - earlier.updates) // self.updates_per_step

    def begin_batch(self) -> None:
        before, self._updates_at_last_batch = self._updates_at_last_batch, self.updates
        if before is None or before == self.updates:
            return
        self._batches_with_updates += 1
        if self._batches_with_updates == 1:  # One batch may serve a whole loop, so wait for more.
            self._updates_per_batch = self.updates - before
        else:
            if self._updates_per_batch != self.updates - before:
                self._updates_per_batch = 0
            self.updates_per_step = self._updates_per_batch or 1
