"""Stacking a lane's slices in rows, so that none hides another."""

from __future__ import annotations

from heapq import heappop, heappush

import numpy as np

from nbprof.model.columns import Ints, nesting_order, stable_order
from nbprof.views.timeline.parts import Slices


def stacked(slices: Slices) -> tuple[Slices, ...]:
    """Put each slice in the first row that is free, which for nested calls is its depth."""
    if not len(slices):
        return ()
    order = nesting_order(slices.start_ns, slices.end_ns)
    start_ns = slices.start_ns[order]
    row = _first_free_rows(start_ns, np.maximum(slices.end_ns[order], start_ns + 1))
    by_row = np.split(order[stable_order(row)], np.cumsum(np.bincount(row))[:-1])
    return tuple(slices.take(members) for members in by_row if len(members))


def _first_free_rows(start_ns: Ints, end_ns: Ints) -> Ints:
    # Where slices nest, the row is the number that are still open, and needs no loop.
    row: Ints = np.arange(len(start_ns)) - np.searchsorted(np.sort(end_ns), start_ns, "right")
    by_row = stable_order(row)
    earlier, later = by_row[:-1], by_row[1:]
    collides = later[(row[earlier] == row[later]) & (start_ns[later] < end_ns[earlier])]
    if len(collides):
        cluster = np.cumsum(row == 0)
        tangled = np.flatnonzero(np.isin(cluster, cluster[collides]))
        row[tangled] = _first_fit(start_ns[tangled].tolist(), end_ns[tangled].tolist())
    return row


def _first_fit(starts_ns: list[int], ends_ns: list[int]) -> list[int]:
    rows: list[int] = []
    free: list[int] = []
    taken: list[tuple[int, int]] = []
    for start_ns, end_ns in zip(starts_ns, ends_ns, strict=True):
        while taken and taken[0][0] <= start_ns:
            heappush(free, heappop(taken)[1])
        rows.append(heappop(free) if free else len(taken))
        heappush(taken, (end_ns, rows[-1]))
    return rows
