"""Turning sums over a forest's nodes into the rows of a table."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import compress
from typing import Any

import numpy as np

from nbprof.analysis.core.figures import Row
from nbprof.analysis.core.trees import Forest
from nbprof.model.columns import NONE, Ints, Mask, sum_by


class Groups:
    """Sums a value of a forest's nodes by the group that each node is in."""

    def __init__(self, forest: Forest, group: Ints, size: int) -> None:
        self._forest, self._group, self._size = forest, group, size
        self._outermost = np.where(forest.outermost(group), group, NONE)

    def own(self, values: Ints | Mask) -> list[int]:
        sums: list[int] = sum_by(
            self._group, values.astype(np.int64, copy=False), self._size
        ).tolist()
        return sums

    def once(self, values: Ints) -> list[int]:
        """Sum values that already include a node's descendants, so that recursion counts once."""
        sums: list[int] = sum_by(self._outermost, values, self._size).tolist()
        return sums

    def inclusive(self, values: Ints) -> list[int]:
        return self.once(self._forest.subtree_sums(values))


def rows_of(row_type: Callable[..., Row], is_kept: Iterable[object], **columns: Any) -> list[Row]:
    """Make a row of each position in the columns for which `is_kept` is true."""
    values = compress(zip(*columns.values(), strict=True), is_kept)
    return [row_type(**dict(zip(columns, row, strict=True))) for row in values]
