"""Tables that are stored as numpy columns, and the operations that all of them need."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nbprof.model.timed import Retiming, Timed, TimeRange

Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]

NONE = -1
"""In a column of indices, ids or sizes: there is none, or it was not recorded."""


@dataclass(frozen=True, eq=False)
class Columns:
    """Base of tables whose fields are all read-only arrays of one length."""

    def __post_init__(self) -> None:
        if len(set(map(len, vars(self).values()))) != 1:
            raise ValueError(f"the columns of {type(self).__name__} differ in length")
        for column in vars(self).values():
            column.setflags(write=False)

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def columns(self) -> dict[str, NDArray[Any]]:
        return dict(vars(self))

    def take(self, rows: Ints | Mask) -> Self:
        if rows.dtype == bool:  # Searching a mask once is far quicker than once for each column.
            rows = np.flatnonzero(rows)
        return type(self)(**{name: column[rows] for name, column in self.columns().items()})

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        names = parts[0].columns()
        return cls(**{name: np.concatenate([getattr(p, name) for p in parts]) for name in names})


class Spans(Columns, Timed):
    """Base of tables whose rows each last from `start_ns` to `end_ns`."""

    start_ns: Ints
    end_ns: Ints

    @property
    def duration_ns(self) -> Ints:
        return self.end_ns - self.start_ns

    def retimed(self, new_time: Retiming) -> Self:
        times = {"start_ns": new_time(self.start_ns), "end_ns": new_time(self.end_ns)}
        return type(self)(**self.columns() | times)

    def during(self, time_range: TimeRange) -> Self:
        return self.take(time_range.overlaps(self.start_ns, self.end_ns)).retimed(time_range.clip)


class Instants(Columns, Timed):
    """Base of tables whose rows each happen at `time_ns`."""

    time_ns: Ints

    def retimed(self, new_time: Retiming) -> Self:
        return type(self)(**self.columns() | {"time_ns": new_time(self.time_ns)})

    def during(self, time_range: TimeRange) -> Self | None:
        return self.take(time_range.holds(self.time_ns)) or None


def is_among(column: Ints, members: Iterable[int]) -> Mask:
    """Like `np.isin`, but several times quicker for a few members of an enumeration."""
    matches = np.zeros(len(column), bool)
    for member in members:  # Against an enum rather than an int, numpy would widen the column.
        matches |= column == int(member)
    return matches


def lookup(values: Ints, index: Ints) -> Ints:
    """Return `values[index]`, with NONE where the index is NONE."""
    if len(values) <= len(index):  # Then a spare slot at the end is cheaper than a mask.
        return np.append(values, np.int8(NONE))[index]
    return np.where(index == NONE, NONE, values[index])


def sum_by(group: Ints, values: Ints | int, size: int) -> Ints:
    """Sum `values` exactly for each group below `size`, ignoring group NONE."""
    sums = np.zeros(size + 1, np.int64)  # NONE indexes the spare slot at the end.
    np.add.at(sums, group.astype(np.intp, copy=False), values)
    return sums[:size]


def stable_order(numbers: Ints) -> Ints:
    """Sort numbers that are not negative, keeping the order of equals. Return the row numbers."""
    # numpy has a radix sort, several times quicker, for types of up to 16 bits.
    return np.argsort(numbers.astype(np.min_scalar_type(numbers.max(initial=0))), kind="stable")


def nesting_order(start_ns: Ints, end_ns: Ints) -> Ints:
    """Order spans by their start, and then the longest first. Return the row numbers."""
    order = np.argsort(start_ns, kind="stable")  # They are nearly in order, which makes this quick.
    is_tied = np.diff(start_ns[order]) == 0
    places = np.flatnonzero(np.append(is_tied, False) | np.append(False, is_tied))
    tied = order[places]
    order[places] = tied[np.lexsort((-end_ns[tied], start_ns[tied]))]
    return order


def rows_after_taking(kept: Mask) -> Ints:
    """For each row of a table, find its number in `table.take(kept)`, or NONE."""
    return np.where(kept, np.cumsum(kept) - 1, NONE)


def distinct_rows(*columns: Ints) -> tuple[Ints, Ints]:
    """Number the distinct rows. Return each row's number, and one row with each number."""
    combined = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        base = int(column.max(initial=0)) + 2
        if int(combined.max(initial=0)) * base >= 2**62:
            combined = np.unique(combined, return_inverse=True)[1]
        combined = combined * base + column + 1
    if combined.max(initial=0) <= 4 * len(combined):  # Then counting is quicker than sorting.
        number = (np.cumsum(np.bincount(combined) > 0) - 1)[combined]
    else:
        number = np.unique(combined, return_inverse=True)[1]
    examples = np.empty(number.max(initial=NONE) + 1, np.int64)
    examples[number] = np.arange(len(number))
    return number.astype(np.int32), examples
