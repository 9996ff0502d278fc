"""Host and device time by line, operator and module."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbprof.analysis.idle import Cause, Idle
from nbprof.analysis.links import Links
from nbprof.analysis.memory import MemoryHistory, bytes_by, of_interest
from nbprof.analysis.trees import Forest, lookup, sum_by
from nbprof.model.events import NONE, Ints
from nbprof.model.trace import Trace


@dataclass(frozen=True)
class LineRow:
    file: str
    line: int
    source: str
    hits: int
    cpu_ns: int
    self_cpu_ns: int
    gpu_ns: int
    self_gpu_ns: int
    backward_cpu_ns: int
    backward_gpu_ns: int
    idle_ns: int
    """GPU idle time that is blamed on this line."""
    idle_cause: str | None
    """The largest part of it."""
    allocated_bytes: int | None
    """On GPUs, or on the host if no GPU allocated. None unless allocations were recorded."""
    live_at_peak_bytes: int | None


@dataclass(frozen=True)
class OperatorRow:
    name: str
    count: int
    cpu_ns: int
    self_cpu_ns: int
    gpu_ns: int
    self_gpu_ns: int

    @property
    def order(self) -> tuple[int, int, str]:
        return -self.self_gpu_ns, -self.self_cpu_ns, self.name


@dataclass(frozen=True)
class ShapeRow:
    name: str
    shapes: str
    count: int
    self_cpu_ns: int
    self_gpu_ns: int

    @property
    def order(self) -> tuple[int, int, str]:
        return -self.self_gpu_ns, -self.self_cpu_ns, self.name


@dataclass(frozen=True)
class ModuleRow:
    name: str
    count: int
    cpu_ns: int
    gpu_ns: int
    backward_cpu_ns: int
    backward_gpu_ns: int

    @property
    def order(self) -> tuple[int, int]:
        return -self.gpu_ns - self.backward_gpu_ns, -self.cpu_ns - self.backward_cpu_ns


class _Groups:
    """Sums, for each group of a forest's nodes, of a value that each node has."""

    def __init__(self, forest: Forest, group: Ints, size: int) -> None:
        self._forest, self._group, self._size = forest, group, size
        self._outermost = np.where(forest.outermost(group), group, NONE)

    def own(self, values: Ints | int) -> list[int]:
        sums: list[int] = sum_by(self._group, values, self._size).tolist()
        return sums

    def once(self, values: Ints) -> list[int]:
        """For values that already include the node's descendants."""
        sums: list[int] = sum_by(self._outermost, values, self._size).tolist()
        return sums

    def inclusive(self, values: Ints) -> list[int]:
        return self.once(self._forest.subtree_sums(values))


def _idle_by_line(
    idle: Idle | None, line_of_stack: Ints, size: int
) -> tuple[list[int], list[str | None]]:
    by_cause = np.zeros((len(Cause), size), np.int64)
    if idle is not None:
        blamed = idle.take(idle.stack != NONE)
        np.add.at(by_cause, (blamed.cause, line_of_stack[blamed.stack]), blamed.duration_ns)
    causes = [Cause(int(line.argmax())).name.lower() if line.any() else None for line in by_cause.T]
    return by_cause.sum(axis=0).tolist(), causes


def _memory_by_line(
    memory: list[MemoryHistory], line_of_stack: Ints, size: int
) -> tuple[list[Any], list[Any]]:
    lines = [lookup(line_of_stack, history.stack) for history in memory]
    allocated, at_peak = bytes_by(memory, lines, size)
    return (allocated.tolist(), at_peak.tolist()) if memory else ([None] * size, [None] * size)


class Attribution:
    """Charges each event's own time to the line, operator and module that it links to."""

    def __init__(self, trace: Trace, links: Links) -> None:
        self._trace, self._links = trace, links
        events = trace.events
        self._gpu_ns = np.where(events.on_device, events.duration_ns, 0)
        self._cpu_ns = np.zeros(len(events), np.int64)
        self._cpu_ns[links.operators.rows] = links.operators.self_ns()

    def lines(self, idle: Idle | None, memory: list[MemoryHistory]) -> list[LineRow]:
        """`idle` is None if no GPU worked."""
        log = self._trace.line_log
        if log is None:
            return []
        stacks, runs, size = log.stacks, log.runs, len(log.stacks)
        hits = sum_by(runs.stack[runs.is_hit], 1, size) + stacks.folded_hits
        cpu_ns = sum_by(runs.stack, runs.end_ns - runs.start_ns, size) + stacks.folded_ns
        gpu_ns = sum_by(self._links.stack, self._gpu_ns, size)
        backward_cpu_ns, backward_gpu_ns = self._backward(self._links.stack, size)
        by_line = _Groups(Forest(stacks.parent), stacks.line, len(log.lines))
        figures = zip(
            by_line.own(hits),
            by_line.inclusive(cpu_ns),
            by_line.own(cpu_ns),
            by_line.inclusive(gpu_ns),
            by_line.own(gpu_ns),
            by_line.own(backward_cpu_ns),
            by_line.own(backward_gpu_ns),
            *_idle_by_line(idle, stacks.line, len(log.lines)),
            *_memory_by_line(of_interest(memory), stacks.line, len(log.lines)),
            strict=True,
        )
        return [
            LineRow(line.file, line.line, line.source, *row)
            for line, row in zip(log.lines, figures, strict=True)
            if any(row)
        ]

    def operators(self) -> list[OperatorRow]:
        operators, names = self._links.operators, self._trace.strings
        gpu_ns = sum_by(self._links.operator, self._gpu_ns, len(operators))
        by_name = _Groups(operators, operators.name, len(names))
        figures = zip(
            names,
            by_name.own(1),
            by_name.once(operators.duration_ns),
            by_name.own(self._cpu_ns[operators.rows]),
            by_name.inclusive(gpu_ns),
            by_name.own(gpu_ns),
            strict=True,
        )
        rows = [OperatorRow(*row) for row in figures if row[1]]
        return sorted(rows, key=lambda row: row.order)

    def operators_by_shape(self) -> list[ShapeRow]:
        operators, events, texts = self._links.operators, self._trace.events, self._trace.strings
        nodes = np.flatnonzero(events.shapes[operators.rows] != NONE)
        rows = operators.rows[nodes]
        pair = events.name[rows].astype(np.int64) * len(texts) + events.shapes[rows]
        pairs, group = np.unique(pair, return_inverse=True)
        gpu_ns = sum_by(self._links.operator, self._gpu_ns, len(operators))[nodes]
        sums = (sum_by(group, v, len(pairs)).tolist() for v in (1, self._cpu_ns[rows], gpu_ns))
        shapes = [
            ShapeRow(texts[key // len(texts)], texts[key % len(texts)], *row)
            for key, *row in zip(pairs.tolist(), *sums, strict=True)
        ]
        return sorted(shapes, key=lambda row: row.order)

    def modules(self) -> list[ModuleRow]:
        modules, names = self._links.modules, self._trace.strings
        backward_cpu_ns, backward_gpu_ns = self._backward(self._links.module, len(modules))
        by_name = _Groups(modules, modules.name, len(names))
        figures = zip(
            names,
            by_name.own(1),
            by_name.once(modules.duration_ns),
            by_name.inclusive(sum_by(self._links.module, self._gpu_ns, len(modules))),
            by_name.inclusive(backward_cpu_ns),
            by_name.inclusive(backward_gpu_ns),
            strict=True,
        )
        rows = [ModuleRow(*row) for row in figures if row[1]]
        return sorted(rows, key=lambda row: row.order)

    def _backward(self, owner: Ints, size: int) -> tuple[Ints, Ints]:
        """Backward CPU and GPU time, charged to the owner of the forward operator."""
        forward_owner = lookup(owner, self._links.forward)
        return sum_by(forward_owner, self._cpu_ns, size), sum_by(forward_owner, self._gpu_ns, size)
