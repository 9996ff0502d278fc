"""Timed events, stored as columns."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Mask: TypeAlias = NDArray[np.bool_]

NONE = -1
"""In a column of indices, ids or sizes: there is none, or it was not recorded."""


class Kind(IntEnum):
    OPERATOR = 0
    ANNOTATION = 1
    MODULE = 2
    PYTHON = 3
    RUNTIME = 4
    """A call into the GPU's runtime or driver, such as a launch."""
    OTHER = 5
    """Recorded, but neither host work nor device work: waits, profiler overhead, counters."""
    KERNEL = 6
    MEMCPY = 7
    MEMSET = 8


@dataclass(frozen=True)
class Lane:
    """A host thread, or one stream of a device."""

    id: str
    device: int | None = None


@dataclass(frozen=True, eq=False)
class Columns:
    """Base of tables whose fields are all read-only arrays of one length."""

    def __post_init__(self) -> None:
        for column in self.columns().values():
            column.flags.writeable = False

    def __len__(self) -> int:
        return len(next(iter(self.columns().values())))

    def columns(self) -> dict[str, NDArray[Any]]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def take(self, rows: Ints | Mask) -> Self:
        return type(self)(**{name: column[rows] for name, column in self.columns().items()})

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        names = parts[0].columns()
        return cls(**{name: np.concatenate([getattr(p, name) for p in parts]) for name in names})


@dataclass(frozen=True, eq=False)
class Events(Columns):
    """One row for each span of time, in no particular order."""

    kind: Ints
    name: Ints
    """Index into `Trace.strings`."""
    lane: Ints
    """Index into `Trace.lanes`."""
    start_ns: Ints
    end_ns: Ints
    correlation: Ints
    """The id that a runtime call shares with the device work that it launched."""
    size_bytes: Ints
    sequence: Ints
    """The autograd number that a forward operator shares with its backward node."""
    forward_thread: Ints
    """For a backward node, the framework's id (above 0) of the thread that ran its forward."""
    shapes: Ints
    """Index into `Trace.strings` of an operator's input types and shapes."""

    @classmethod
    def of(cls, start_ns: ArrayLike, **given: ArrayLike) -> Events:
        """Build from the given columns. A scalar fills its column; one left out holds NONE."""
        count = np.size(start_ns)
        given["start_ns"] = start_ns
        columns = {name: np.empty(count, dtype) for name, dtype in _DTYPES.items()}
        for name, column in columns.items():
            column[:] = given.pop(name, NONE)
        assert not given, f"unknown columns: {given}"
        return cls(**columns)

    @property
    def duration_ns(self) -> Ints:
        return self.end_ns - self.start_ns

    @property
    def on_device(self) -> Mask:
        """Which rows are device work: kernels, copies and memsets."""
        return self.kind >= Kind.KERNEL.value

    def rows(self, kind: Kind) -> Ints:
        # Against an enum rather than a plain int, numpy would widen the column first.
        return np.flatnonzero(self.kind == kind.value)

    def shifted(self, offset_ns: int) -> Events:
        return dataclasses.replace(
            self, start_ns=self.start_ns + offset_ns, end_ns=self.end_ns + offset_ns
        )

    def clipped(self, start_ns: int, end_ns: int) -> Events:
        return dataclasses.replace(
            self,
            start_ns=self.start_ns.clip(start_ns, end_ns),
            end_ns=self.end_ns.clip(start_ns, end_ns),
        )


_DTYPES = {
    "kind": np.int8,
    "name": np.int32,
    "lane": np.int32,
    "start_ns": np.int64,
    "end_ns": np.int64,
    "correlation": np.int64,
    "size_bytes": np.int64,
    "sequence": np.int64,
    "forward_thread": np.int32,
    "shapes": np.int32,
}
