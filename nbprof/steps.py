"""What counts as a step, both for --skip and --steps and for analysis. It imports no numpy."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import pairwise
from statistics import median

_MOST_REPEATS = 8
"""An optimizer that updates more often than this in a row has a loop of its own."""
MOST_MODULES = 100
"""The calls of any further top-level modules are not taken for steps."""


class Sign(IntEnum):
    """Something that a loop does, from which its steps are told. Files store these numbers."""

    MARK = 0
    """`nbprof.step()` is called."""
    UPDATE = 1
    """An update ends. The source is its optimizer."""
    BACKWARD = 2
    """A backward pass ends."""
    ACCUMULATION = 3
    """A backward pass ends, and an optimizer is known to keep its gradients for later."""
    FETCH = 4
    """A loader is asked for a batch."""
    BATCH = 5
    """The loader gives one, as it does until its epoch ends."""
    BATCH_USED = 6
    """The code has finished with the batches so far. With `zip()`, several come first."""
    CALL = 7
    """A top-level module is called. The source is that module."""
    RETURN = 8
    """That call ends, with the same source."""
    TRACING_BEGINS = 9
    """The steps so far are not counted, nor are as many more marks as the source says."""


_NEEDED_WITH_MARKS = {Sign.MARK, Sign.TRACING_BEGINS}
_NEEDED_WITH_UPDATES = _NEEDED_WITH_MARKS | {Sign.UPDATE, Sign.FETCH}


class _Grouping:
    """One way to group optimizer updates into steps."""

    def __init__(self) -> None:
        self.ends: list[int] = []
        """The number of updates so far, at the end of each group but the open one."""
        self.is_plausible = True
        self.open: dict[int | None, int] = {}
        """How often each optimizer has updated in the open group."""
        self._last_size = 0

    @property
    def seems_complete(self) -> bool:
        return sum(self.open.values()) >= max(self._last_size, 1)

    def add(self, optimizer: int) -> None:
        if self.is_plausible:
            self.open[optimizer] = self.open.get(optimizer, 0) + 1
            self.is_plausible = self.open[optimizer] <= _MOST_REPEATS

    def close(self, updates: int) -> None:
        self.ends.append(updates)
        self._last_size, self.open = sum(self.open.values()), {}


@dataclass
class _Calls:
    """The calls of one top-level module."""

    starts_ns: list[int] = field(default_factory=list)
    returns_ns: list[int] = field(default_factory=list)
    total_ns: int = 0
    """Without the first call, which may compile."""
    is_repeated: bool = False

    def ends_ns(self) -> list[int]:
        """Each step ends at the next call. The last goes on for as long as the others did."""
        starts_ns, returns_ns = self.starts_ns, self.returns_ns
        if len(returns_ns) < len(starts_ns):
            return starts_ns[1:]
        gaps_ns = [start - end for start, end in zip(starts_ns[1:], returns_ns, strict=False)]
        return [*starts_ns[1:], returns_ns[-1] + int(median(gaps_ns or [0]))]


class StepCounter:
    """Finds steps in signs that are given in time order.

    A step ends at each mark. With no marks it ends at an update: the updates for one batch make one
    step, and so does one turn of optimizers that alternate, as in a GAN. With no updates each batch
    is a step. With no batches and no training, each call of the costliest repeated module is.
    """

    def __init__(self, signs: Iterable[tuple[int, int, int]] = ()) -> None:
        self.awaits_update = False
        """Whether gradients are being kept for an update, so that batches are not steps."""
        self._marks_ns: list[int] = []
        self._updates_ns: list[int] = []
        self._skipped_marks = self._skipped_updates = 0
        self._by_batch, self._by_turn = _Grouping(), _Grouping()
        self._repeats_per_batch = 0
        self._latest: int | None = None
        self._opener: int | None = None
        """The optimizer that begins each turn."""
        self._batches_ns: list[tuple[int, int]] = []
        self._fetched_ns = 0
        self._has_fetched = self._holds_a_batch = self._has_run_backward = False
        self._calls: dict[int, _Calls] = {}
        self._model: _Calls | None = None
        for sign in signs:
            self.add(*sign)

    @property
    def basis(self) -> Sign | None:
        """The sign by which steps are told: MARK, UPDATE, BATCH or CALL."""
        if self._marks_ns:
            return Sign.MARK
        if self._updates_ns:
            return Sign.UPDATE
        if self._has_fetched:
            return Sign.BATCH
        return None if self._has_run_backward else Sign.CALL

    def can_ignore(self, sign: Sign) -> bool:
        """Say whether a better sign has been seen, so that this one can change nothing."""
        if self._marks_ns:
            return sign not in _NEEDED_WITH_MARKS
        return bool(self._updates_ns) and sign not in _NEEDED_WITH_UPDATES

    @property
    def count(self) -> int:
        """Count the steps that are known to be over. The figure can fall as more is seen."""
        basis = self.basis
        if basis is Sign.MARK:
            return max(0, len(self._marks_ns) - self._skipped_marks)
        if basis is Sign.UPDATE:
            return self._count_by_updates()
        if basis is Sign.BATCH:
            return 0 if self.awaits_update else len(self._batches_ns)
        return len(self._model.starts_ns) - 1 if basis is Sign.CALL and self._model else 0

    def bounds_ns(self) -> list[tuple[int, int]]:
        """List each step's start and end, when no more signs are to come.

        Where only ends are told, the first step starts at 0, and so includes any set-up.
        """
        basis = self.basis
        if basis is Sign.MARK:
            return list(pairwise([0, *self._marks_ns[self._skipped_marks :]]))
        if basis is Sign.UPDATE:
            return list(pairwise([0, *(self._updates_ns[n - 1] for n in self._last_updates())]))
        if basis is Sign.CALL and self._model:
            return list(zip(self._model.starts_ns, self._model.ends_ns(), strict=False))
        return self._batches_ns

    def add(self, time_ns: int, sign: int, source: int = 0) -> None:
        match sign:
            case Sign.FETCH:
                if not self._holds_a_batch:
                    self._fetched_ns = time_ns
                self._has_fetched, self._holds_a_batch = True, False
                self._close_batch_of_updates()
            case Sign.BATCH:
                self._holds_a_batch = True
            case Sign.BATCH_USED if self._holds_a_batch:
                self._holds_a_batch = False
                self._batches_ns.append((self._fetched_ns, time_ns))
            case Sign.BACKWARD | Sign.ACCUMULATION:
                self._has_run_backward, self.awaits_update = True, sign == Sign.ACCUMULATION
            case Sign.UPDATE:
                self._update(time_ns, source)
            case Sign.MARK:
                self._marks_ns.append(time_ns)
            case Sign.CALL | Sign.RETURN:
                self._call(time_ns, source, is_return=sign == Sign.RETURN)
            case Sign.TRACING_BEGINS:
                self._skipped_marks = len(self._marks_ns) + source
                self._skipped_updates = len(self._updates_ns)
                self._batches_ns.clear()
                for calls in self._calls.values():  # The step of the latest call is not over.
                    del calls.returns_ns[: len(calls.starts_ns) - 1], calls.starts_ns[:-1]

    def _call(self, time_ns: int, module: int, is_return: bool) -> None:
        calls = self._calls.get(module)
        if calls is None:
            if not is_return and len(self._calls) < MOST_MODULES:
                self._calls[module] = _Calls([time_ns])
            return
        if len(calls.returns_ns) < len(calls.starts_ns):
            calls.returns_ns.append(time_ns)
            calls.total_ns += (time_ns - calls.starts_ns[-1]) * calls.is_repeated
        if not is_return:
            calls.starts_ns.append(time_ns)
            calls.is_repeated = True
        if calls.is_repeated and (not self._model or calls.total_ns > self._model.total_ns):
            self._model = calls

    def _count_by_updates(self) -> int:
        skipped, updates = self._skipped_updates, len(self._updates_ns)
        if (grouping := self._grouping()) is None:
            return updates - skipped
        closed = len(grouping.ends) - bisect_right(grouping.ends, skipped)
        ends = closed + (grouping.seems_complete and updates > skipped)
        return max(0, ends - self._began_within_a_step(grouping))

    def _last_updates(self) -> list[int]:
        """List how many updates had been made at the end of each step."""
        skipped, updates = self._skipped_updates, len(self._updates_ns)
        if (grouping := self._grouping()) is None:
            return list(range(skipped + 1, updates + 1))
        ends = [end for end in dict.fromkeys([*grouping.ends, updates]) if end > skipped]
        return ends[self._began_within_a_step(grouping) :]

    def _close_batch_of_updates(self) -> None:
        if group := self._by_batch.open:
            repeats = max(group.values())
            self._by_batch.is_plausible &= self._repeats_per_batch in (0, repeats)
            self._repeats_per_batch = repeats
            self._by_batch.close(len(self._updates_ns))

    def _update(self, time_ns: int, optimizer: int) -> None:
        turn = self._by_turn
        has_returned = optimizer != self._latest and optimizer in turn.open
        if has_returned and self._opener in (None, optimizer):
            self._opener = optimizer
            turn.close(len(self._updates_ns))
        turn.add(optimizer)
        turn.is_plausible &= len(turn.open) <= _MOST_REPEATS
        self._by_batch.add(optimizer)
        self._by_batch.is_plausible &= self._has_fetched
        self._latest, self.awaits_update = optimizer, False
        self._updates_ns.append(time_ns)

    def _grouping(self) -> _Grouping | None:
        """Choose the grouping that fits so far, or None if each update is a step."""
        batch, turn = self._by_batch, self._by_turn
        if batch.is_plausible and len(batch.ends) + bool(batch.open) > 1:
            return batch
        may_be_first_turn = len(turn.open) > 1 and turn.open.get(self._latest) == 1
        return turn if turn.is_plausible and (turn.ends or may_be_first_turn) else None

    def _began_within_a_step(self, grouping: _Grouping) -> bool:
        """Say whether tracing did. The rest of that step then joins the next."""
        skipped = self._skipped_updates
        index = bisect_right(grouping.ends, skipped)
        return skipped not in (0, len(self._updates_ns), *grouping.ends[index - 1 : index])
