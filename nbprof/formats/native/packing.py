"""Arranging a column's bytes so that deflate does well on them, and quickly.

Integers become small (differences from the row before, where that helps) and unsigned (zigzag).
The lowest bytes of all the rows then come first, followed by the next lowest, and so on. The
highest bytes are left out if they are zero in every row.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

_SAMPLE_ROWS = 1 << 14


@dataclass(frozen=True)
class Layout:
    dtype: Literal["bool", "int8", "int16", "int32", "int64", "float32", "float64"]
    rows: int
    width: int
    """How many bytes of each row are stored."""
    delta: bool

    @property
    def unpacked_bytes(self) -> int:
        return self.rows * np.dtype(self.dtype).itemsize


def pack(column: NDArray[Any]) -> tuple[Layout, bytes]:
    delta = column.dtype.kind == "i" and _sample_size(column, True) < _sample_size(column, False)
    planes = _planes(column, delta)
    dtype: Any = column.dtype.name
    return Layout(dtype, len(column), len(planes), delta), planes.tobytes()


def unpack(layout: Layout, data: bytes) -> NDArray[Any]:
    dtype = np.dtype(layout.dtype)
    planes = np.frombuffer(data, np.uint8).reshape(layout.width, layout.rows)
    unsigned: NDArray[Any] = planes[-1].astype(f"u{dtype.itemsize}")
    for plane in planes[-2::-1]:
        unsigned <<= 8
        unsigned |= plane
    if dtype.kind != "i":
        return unsigned.astype(bool) if dtype.kind == "b" else unsigned.view(dtype)
    signs = -(planes[0] & 1).view(np.int8)
    unsigned >>= 1
    column = unsigned.view(dtype)
    column ^= signs
    return np.cumsum(column, out=column) if layout.delta else column


def _planes(column: NDArray[Any], delta: bool) -> NDArray[np.uint8]:
    size = column.dtype.itemsize
    if delta:  # Overflow wraps, and wraps back when the differences are summed.
        column = np.diff(column, prepend=column.dtype.type(0))
    if column.dtype.kind == "i":
        column = (column << 1) ^ (column >> (8 * size - 1))
    unsigned = np.ascontiguousarray(column).view(f"u{size}").astype(f"<u{size}", copy=False)
    width = max(1, (int(unsigned.max(initial=0)).bit_length() + 7) // 8)
    return unsigned.view(np.uint8).reshape(-1, size).T[:width]


def _sample_size(column: NDArray[Any], delta: bool) -> int:
    first = max(0, (len(column) - _SAMPLE_ROWS) // 2)
    return len(zlib.compress(_planes(column[first : first + _SAMPLE_ROWS], delta).tobytes(), 1))
