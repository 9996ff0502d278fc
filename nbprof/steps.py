"""What counts as a step, both for --skip and --steps and for analysis. It imports no numpy."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

_MOST_REPEATS = 8
"""An optimizer that updates more often than this in a row has a loop of its own."""


class StepCounts(NamedTuple):
    marks: int = 0
    updates: int = 0
    batches: int = 0
    calls: int = 0


class _Grouping:
    """One way to group optimizer updates into steps."""

    def __init__(self) -> None:
        self.ends: list[int] = []
        """The number of updates so far, at the end of each group but the open one."""
        self.is_plausible = True
        self.open = Counter[Hashable]()
        self._last_size = 0

    @property
    def seems_complete(self) -> bool:
        return self.open.total() >= max(self._last_size, 1)

    def add(self, optimizer: Hashable) -> None:
        if self.is_plausible:
            self.open[optimizer] += 1
            self.is_plausible = self.open[optimizer] <= _MOST_REPEATS

    def close(self, updates: int) -> None:
        self.ends.append(updates)
        self._last_size, self.open = self.open.total(), Counter()


class StepCounter:
    """Counts steps from marks, optimizer updates and batches, given in time order.

    A step ends at each `nbprof.step()`. With no such marks it ends at an update. The updates for
    one batch make one step, and so does one turn of optimizers that alternate, as in a GAN. With no
    training at all, each batch is a step, or with no batches each call of the model.
    """

    def __init__(self) -> None:
        self.marks = self.updates = 0
        self.batches = 0
        """Those that the code has finished with."""
        self.calls = 0
        """The finished calls of the first top-level module to be called again."""
        self.has_run_backward = False
        self._by_batch, self._by_turn = _Grouping(), _Grouping()
        self._has_a_batch = False
        self._repeats_per_batch = 0
        self._latest: Hashable = None
        self._opener: Hashable = None
        """The optimizer that begins each turn."""

    @property
    def progress(self) -> StepCounts:
        return StepCounts(self.marks, self.updates, self.batches, self.calls)

    @property
    def count(self) -> int:
        return self.count_since(StepCounts())

    def count_since(self, earlier: StepCounts) -> int:
        """Count the whole steps. The figure can fall, when a further optimizer shows itself."""
        if self.marks:
            return self.marks - earlier.marks
        if not self.updates and self.has_run_backward:
            return 0
        if not self.updates:
            return (
                self.batches - earlier.batches if self._has_a_batch else self.calls - earlier.calls
            )
        if (grouping := self._grouping()) is None:
            return self.updates - earlier.updates
        closed = len(grouping.ends) - bisect_right(grouping.ends, earlier.updates)
        ends = closed + (grouping.seems_complete and self.updates > earlier.updates)
        return max(0, ends - self._is_within_a_step(earlier.updates, grouping))

    def ends_since(self, updates: int) -> list[int]:
        """List how many updates had been made at the end of each whole step after these."""
        if (grouping := self._grouping()) is None:
            return list(range(updates + 1, self.updates + 1))
        ends = [end for end in dict.fromkeys([*grouping.ends, self.updates]) if end > updates]
        return ends[self._is_within_a_step(updates, grouping) :]

    def begin_batch(self) -> None:
        self._has_a_batch = True
        if group := self._by_batch.open:
            repeats = max(group.values())
            self._by_batch.is_plausible &= self._repeats_per_batch in (0, repeats)
            self._repeats_per_batch = repeats
            self._by_batch.close(self.updates)

    def update(self, optimizer: Hashable) -> None:
        turn = self._by_turn
        has_returned = optimizer != self._latest and optimizer in turn.open
        if has_returned and self._opener in (None, optimizer):
            self._opener = optimizer
            turn.close(self.updates)
        turn.add(optimizer)
        turn.is_plausible &= len(turn.open) <= _MOST_REPEATS
        self._by_batch.add(optimizer)
        self._by_batch.is_plausible &= self._has_a_batch
        self._latest, self.updates = optimizer, self.updates + 1

    def _grouping(self) -> _Grouping | None:
        """Choose the grouping that fits so far, or None if each update is a step."""
        batch, turn = self._by_batch, self._by_turn
        if batch.is_plausible and len(batch.ends) + bool(batch.open) > 1:
            return batch
        may_be_first_turn = len(turn.open) > 1 and turn.open[self._latest] == 1
        return turn if turn.is_plausible and (turn.ends or may_be_first_turn) else None

    def _is_within_a_step(self, updates: int, grouping: _Grouping) -> bool:
        index = bisect_right(grouping.ends, updates)
        return updates not in (0, self.updates, *grouping.ends[index - 1 : index])
