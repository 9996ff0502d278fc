"""Vectorised operations on forests, given as an array of parent indices (NONE for a root)."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from nbprof.model.columns import NONE, Ints, Mask, stable_order


class Forest:
    def __init__(self, parent: Ints) -> None:
        self.parent = parent

    @cached_property
    def levels(self) -> list[Ints]:
        """List the nodes at each depth, roots first."""
        depth = (self.parent != NONE).astype(np.int32)
        ancestor, climbing = self.parent.copy(), np.flatnonzero(depth)
        while len(climbing):
            above = ancestor[climbing]
            depth[climbing] += depth[above]
            ancestor[climbing] = above = ancestor[above]
            climbing = climbing[above != NONE]
        return np.split(stable_order(depth), np.cumsum(np.bincount(depth))[:-1])

    def subtree_sums(self, own: Ints) -> Ints:
        sums = own.astype(np.int64)
        for nodes in reversed(self.levels[1:]):
            np.add.at(sums, self.parent[nodes], sums[nodes])
        return sums

    def inherit(self, values: Ints) -> Ints:
        """Give each node whose value is NONE that of its nearest ancestor that has one."""
        values = values.copy()
        for nodes in self.levels[1:]:
            heirs = nodes[values[nodes] == NONE]
            values[heirs] = values[self.parent[heirs]]
        return values

    def outermost(self, group: Ints) -> Mask:
        """Mark the nodes with no ancestor in their own group, so that recursion counts once."""
        # In depth-first order a subtree is a range. A node repeats its group if it lies within
        # the range of an earlier member. Walking up instead would be quadratic in the depth.
        nodes, size = self._depth_first
        places = stable_order(group[nodes] - NONE)
        order = nodes[places]
        first = places + group[order].astype(np.int64) * len(group)
        reached = np.maximum.accumulate(first + size[order])
        outermost = np.ones(len(group), bool)
        outermost[order[1:]] = first[1:] >= reached[:-1]
        return outermost

    @cached_property
    def _depth_first(self) -> tuple[Ints, Ints]:
        """List the nodes in depth-first order, and give the size of each node's subtree."""
        size = self.subtree_sums(np.ones(len(self.parent), np.int64))
        by_parent = np.argsort(self.parent, kind="stable")
        before = np.cumsum(size[by_parent]) - size[by_parent]
        is_eldest = np.diff(self.parent[by_parent], prepend=NONE - 1) != 0
        position = np.empty(len(size), np.int64)
        position[by_parent] = before - np.maximum.accumulate(np.where(is_eldest, before, 0))
        for nodes in self.levels[1:]:
            position[nodes] += position[self.parent[nodes]] + 1
        in_order = np.empty(len(size), np.int32)
        in_order[position] = np.arange(len(size))
        return in_order, size.astype(np.int32)
