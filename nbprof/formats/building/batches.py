"""Tools for building columns from decoded values, a batch at a time."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from nbprof.model.columns import NONE, Columns, Ints

Key = TypeVar("Key", bound=Hashable)
Table = TypeVar("Table", bound=Columns)


class Memo(dict[Key, int]):
    """A dict that fills itself in, which makes the common case one lookup in C."""

    def __init__(self, compute: Callable[[Key], int] | None = None) -> None:
        """With no `compute`, keys are numbered in the order in which they are met."""
        self._compute = compute

    def __missing__(self, key: Key) -> int:
        value = self[key] = self._compute(key) if self._compute else len(self)
        return value

    def column(self, keys: Iterable[Key]) -> Ints:
        return packed([*map(self.__getitem__, keys)], "i")


class GrowingTable(Generic[Table]):
    """A table that grows in place, since joining batches at the end needs twice the memory."""

    def __init__(self, empty: Table) -> None:
        self._empty = empty
        self._buffers = {name: bytearray() for name in empty.columns()}

    def append(self, rows: Table) -> None:
        for name, column in rows.columns().items():
            self._buffers[name] += column.astype(getattr(self._empty, name).dtype, copy=False).data

    def finish(self) -> Table:
        """Return the rows, and leave the table empty."""
        buffers, self._buffers = self._buffers, {name: bytearray() for name in self._buffers}
        empty = self._empty.columns()
        return type(self._empty)(**{n: np.frombuffer(buffers[n], empty[n].dtype) for n in empty})


def packed(values: Sequence[Any], code: str) -> NDArray[Any]:
    """Make an array of this `struct` type, several times quicker than `np.array` does."""
    column = np.empty(len(values), code)
    struct.pack_into(f"{len(values)}{code}", column.data, 0, *values)
    return column


def integers(values: Sequence[Any]) -> Ints:
    """Convert whole numbers, which may be written as text. Anything else becomes NONE."""
    try:
        return packed(values, "q")
    except struct.error:
        return packed([*map(_integer, values)], "q")


def _integer(value: Any) -> int:
    try:
        number = int(value)
    except (TypeError, ValueError, OverflowError):
        return NONE
    return number if abs(number) < 2**63 else NONE


def natural(value: Any) -> int | None:
    """Convert a count or an id. Anything negative, huge or not a number becomes None."""
    number = _integer(value)
    return number if 0 <= number < 2**62 else None


def whole_number(owner: object, key: str) -> int | None:
    return natural(owner.get(key)) if isinstance(owner, dict) else None
