"""Adding up the modelled work by operator, shape, line and module. No row counts a call twice."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nbprof.analysis.core.links import Links
from nbprof.analysis.core.trees import Forest
from nbprof.analysis.efficiency.calls import ModelledWork
from nbprof.analysis.efficiency.work import Workload, work_by
from nbprof.model.columns import NONE, Floats, Ints
from nbprof.model.lines import Stacks


class WorkByRow:
    """Each method takes every row's whole time, and returns every row's Workload."""

    def __init__(self, modelled: ModelledWork, links: Links) -> None:
        self._calls, self._links = modelled.calls, links

    def by_operator(self, group: Ints, all_ns: Sequence[int]) -> list[Workload]:
        """Sum for each operator's `group`, with what it called."""
        return self._up(self._links.operators, group, self._calls.node, all_ns)

    def by_module(self, group: Ints, all_ns: Sequence[int]) -> list[Workload]:
        """Backward work counts for the module of its forward operator."""
        links = self._links
        own, forward = self._owners(links.module_of_operator, links.forward_module_of_operator)
        return self._up(links.modules, group, np.where(own == NONE, forward, own), all_ns)

    def by_line(self, stacks: Stacks, all_ns: Sequence[int]) -> list[Workload]:
        """Backward work counts for the line that called backward(), and for its forward line."""
        sums = np.zeros((len(all_ns), len(Workload._fields)))
        own, forward = self._owners(
            self._links.stack_of_operator, self._links.forward_stack_of_operator
        )
        base = len(stacks) + 1
        pairs, index = np.unique(
            (own + 1).astype(np.int64) * base + forward + 1, return_inverse=True
        )
        line, parent = stacks.line.tolist(), stacks.parent.tolist()
        for pair, work in zip(
            pairs.tolist(), work_by(index, self._calls.work, len(pairs)), strict=True
        ):
            lines = set()
            for stack in (pair // base - 1, pair % base - 1):
                while stack != NONE:
                    lines.add(line[stack])
                    stack = parent[stack]
            sums[list(lines)] += work
        return _as_work(sums, all_ns)

    def _owners(self, own: Ints, of_the_forward: Ints) -> tuple[Ints, Ints]:
        return own[self._calls.node], of_the_forward[self._calls.node]

    def _up(
        self, forest: Forest, group: Ints, nodes: Ints, all_ns: Sequence[int]
    ) -> list[Workload]:
        """Charge each call to the group of its node and of each of that node's ancestors."""
        sums, work = np.zeros((len(all_ns), len(Workload._fields))), self._calls.work
        if len(nodes):
            group = np.where(forest.outermost(group), group, NONE)
        while (is_inside := nodes != NONE).any():
            nodes, work = nodes[is_inside], work[is_inside]
            sums += work_by(group[nodes], work, len(all_ns))
            nodes = forest.parent[nodes]
        return _as_work(sums, all_ns)


def _as_work(sums: Floats, all_ns: Sequence[int]) -> list[Workload]:
    rows, sums[:, -1] = [Workload()] * len(all_ns), all_ns
    for index in np.flatnonzero(sums[:, -1]).tolist():
        rows[index] = Workload(*sums[index].tolist())
    return rows
