"""Host and device time by line, operator and module."""

from __future__ import annotations

import copy
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Annotated, Any

import numpy as np

from nbprof.analysis.core.figures import Name, Total, TotalByName, TotalIfKnown
from nbprof.analysis.core.links import Links
from nbprof.analysis.core.trees import Forest
from nbprof.analysis.efficiency.calls import ModelledWork
from nbprof.analysis.efficiency.rows import WorkByRow
from nbprof.analysis.efficiency.work import TotalWork
from nbprof.analysis.memory.history import MemoryHistory, bytes_by, gpus_or_host
from nbprof.analysis.tables.grouping import Groups, rows_of
from nbprof.analysis.time.account import Account
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import NONE, Ints, Mask, lookup, sum_by
from nbprof.model.details import Dims
from nbprof.model.events import Kind, last_match
from nbprof.model.intervals import Intervals
from nbprof.model.lines import LineLog
from nbprof.model.origin import SourceLine
from nbprof.model.roles import Role
from nbprof.model.trace import Trace
from nbprof.source.module_names import class_of


@dataclass(frozen=True)
class LineRow:
    file: Name
    line: Annotated[int, min]
    source: Name
    hits: Total
    cpu_ns: Total
    self_cpu_ns: Total
    gpu_ns: Total
    self_gpu_ns: Total
    backward_cpu_ns: Total
    backward_gpu_ns: Total
    charged_ns: Total
    """`cpu_ns`, but with the time of XLA's work on the CPU moved to the line that asked for it."""
    self_charged_ns: Total
    idle_ns: Total
    """GPU idle time that is blamed on this line, as the mean over a process's GPUs."""
    idle_cause: str | None = field(init=False)
    """The cause of the largest part of `idle_ns`."""
    allocated_bytes: TotalIfKnown
    """On GPUs, or on the host if no GPU allocated. None unless allocations were recorded."""
    live_at_peak_bytes: TotalIfKnown
    idle_by_cause: TotalByName
    hits_are_lower_bound: Annotated[bool, any]
    worker_ns: Total
    """The part of `cpu_ns` that was in a DataLoader's workers, which run beside the loop."""
    work: TotalWork
    fused_into: Annotated[int | None, itemgetter(0)] = None
    """The line that is charged with the kernel that does this one's forward work too."""
    fused_into_file: Annotated[str | None, itemgetter(0)] = None
    fused_ns: Total = 0
    """That kernel's time, which is in no sum of this line's."""
    graph_break: Annotated[str | None, itemgetter(0)] = None
    graph_break_ns: Total = 0
    """On a line with a graph break, the part of `self_cpu_ns` that is outside the graphs."""

    def __post_init__(self) -> None:
        largest = max(self.idle_by_cause, key=self.idle_by_cause.__getitem__, default=None)
        object.__setattr__(self, "idle_cause", largest)


@dataclass(frozen=True)
class OperatorRow:
    name: Name
    count: Total
    cpu_ns: Total
    self_cpu_ns: Total
    gpu_ns: Total
    self_gpu_ns: Total
    work: TotalWork

    @property
    def order(self) -> tuple[int, int, str]:
        return -self.self_gpu_ns, -self.self_cpu_ns, self.name


@dataclass(frozen=True)
class ShapeRow:
    name: Name
    shapes: Name
    input_shapes: Annotated[tuple[Dims | None, ...], itemgetter(0)]
    count: Total
    self_cpu_ns: Total
    self_gpu_ns: Total
    work: TotalWork

    @property
    def order(self) -> tuple[int, int, str]:
        return -self.self_gpu_ns, -self.self_cpu_ns, self.name


@dataclass(frozen=True)
class ModuleRow:
    name: Name
    parent: Annotated[str | None, itemgetter(0)]
    """The innermost module around its first call that took at least as long in all."""
    count: Total
    cpu_ns: Total
    gpu_ns: Total
    backward_cpu_ns: Total
    backward_gpu_ns: Total
    self_cpu_ns: Total
    self_gpu_ns: Total
    """Forward and backward, less that of the modules that it called."""
    work: TotalWork

    @property
    def order(self) -> tuple[int, int]:
        return -self.gpu_ns - self.backward_gpu_ns, -self.cpu_ns - self.backward_cpu_ns


def line_identity(line: SourceLine | LineRow) -> Hashable:
    """Identify a line across ranks. Engines number their cells separately, so drop the number."""
    return "" if line.file.startswith("In[") else line.file, line.line, line.source


def _by_line(log: LineLog) -> Groups:
    return Groups(Forest(log.stacks.parent), log.stacks.line, len(log.lines))


def _idle_by_line(
    account: Account | None, devices: int, line_of_stack: Ints, size: int
) -> list[dict[str, int]]:
    sums = np.zeros((size, len(Cause)), np.int64)
    if account is not None:
        blamed = account.take(account.is_idle & (account.stack != NONE))
        np.add.at(sums, (line_of_stack[blamed.stack], blamed.cause), blamed.duration_ns)
    return [{c.key: line[c] for c in Cause if line[c]} for line in (sums // devices).tolist()]


def _own_host_ns(trace: Trace, links: Links) -> Ints:
    """A `tf.function` mostly waits, for operators on other threads and for its input."""
    operators, own_ns = links.operators, links.operators.self_ns()
    if trace.provenance.framework != "TensorFlow":
        return own_ns
    waits = operators.has(Role.JIT_CALL, Role.FRAMEWORK_CALL)
    events, is_other = trace.events, ~trace.events.has(Role.JIT_CALL, Role.FRAMEWORK_CALL)
    busy = Intervals.of(events, (events.is_a(Kind.OPERATOR) & is_other) | events.has(Role.BATCH))
    rest_ns = operators.duration_ns - busy.covered_within(operators.start_ns, operators.end_ns)
    return np.where(waits, rest_ns.clip(0, own_ns), own_ns)


class Attribution:
    """Charges each event's own time to the line, operator and module that it links to."""

    def __init__(self, trace: Trace, links: Links, modelled: ModelledWork) -> None:
        self._trace, self._links = trace, links
        self._modelled, self._own_ns = WorkByRow(modelled, links), modelled.own_ns
        self._work = np.flatnonzero(trace.events.on_device)
        self._operator_cpu_ns = _own_host_ns(trace, links)
        self._operator_gpu_ns = self._gpu_ns(links.operator, len(links.operators))

    def lines(
        self,
        account: Account | None,
        devices: int,
        memory: list[MemoryHistory],
        moved_ns: Ints | int,
    ) -> list[LineRow]:
        """Build the rows of the lines that ran.

        `account` is None if no GPU worked. `moved_ns` adjusts each stack's `charged_ns`.
        """
        log = self._trace.line_log
        if log is None:
            return []
        stacks, runs, size, count = log.stacks, log.runs, len(log.stacks), len(log.lines)
        hits = sum_by(runs.stack[runs.is_hit], 1, size) + stacks.folded_hits
        cpu_ns = sum_by(runs.stack, runs.duration_ns, size) + stacks.folded_ns
        charged_ns = (cpu_ns + moved_ns).clip(0)
        gpu_ns = self._gpu_ns(self._links.stack, size)
        backward_cpu_ns, backward_gpu_ns = self._backward(
            self._links.forward_stack_of_operator, self._links.forward_stack, size
        )
        by_line = _by_line(log)
        idle_by_cause = _idle_by_line(account, devices, stacks.line, count)
        memory = gpus_or_host(memory)
        allocated, at_peak = bytes_by(memory, [lookup(stacks.line, m.stack) for m in memory], count)
        figures = {
            "hits": by_line.own(hits),
            "cpu_ns": by_line.inclusive(cpu_ns),
            "self_cpu_ns": by_line.own(cpu_ns),
            "gpu_ns": by_line.inclusive(gpu_ns),
            "self_gpu_ns": by_line.own(gpu_ns),
            "backward_cpu_ns": by_line.own(backward_cpu_ns),
            "backward_gpu_ns": by_line.own(backward_gpu_ns),
            "charged_ns": by_line.inclusive(charged_ns),
            "self_charged_ns": by_line.own(charged_ns),
            "idle_ns": [sum(each.values()) for each in idle_by_cause],
            "allocated_bytes": allocated.tolist() if memory else [None] * count,
            "live_at_peak_bytes": at_peak.tolist() if memory else [None] * count,
            "idle_by_cause": idle_by_cause,
        }
        own_ns = sum_by(stacks.line, gpu_ns if len(self._work) else cpu_ns, count)
        fused_into, figures["fused_ns"] = self._fusions(own_ns)
        breaks = {(each.file, each.line): each.reason for each in self._trace.compiled.breaks}
        reasons = [breaks.get((each.file, each.line)) for each in log.lines]
        outside_ns = by_line.own((cpu_ns - self._host_ns_in_graphs(size)).clip(0))
        undercounted = np.isin(np.arange(count), log.undercounted).tolist()
        places = {
            name: [getattr(each, name) for each in log.lines] for name in ("file", "line", "source")
        }
        return rows_of(
            LineRow,
            map(any, zip(*figures.values(), strict=True)),
            **places,
            **figures,
            hits_are_lower_bound=undercounted,
            worker_ns=[0] * count,
            fused_into=[each and each.line for each in fused_into],
            fused_into_file=[each and each.file for each in fused_into],
            graph_break=reasons,
            graph_break_ns=[ns if why else 0 for ns, why in zip(outside_ns, reasons, strict=True)],
            work=self._modelled.by_line(stacks, self._with_backward(figures)),
        )

    def within(self, spans: Intervals, began_ns: Ints) -> Attribution:
        """Keep, for the table of lines, only what the host ran or launched in these spans."""
        log, part = self._trace.line_log, copy.copy(self)
        assert log
        runs = log.runs
        runs = replace(spans.trimmed(runs), is_hit=runs.is_hit & spans.holds(runs.start_ns))
        # When folded code ran is not known, so it is taken to be spread evenly.
        share = spans.total_ns / max(self._trace.traced.total_ns, 1)
        ns, hits = (
            (each * share).astype(np.int64)
            for each in (log.stacks.folded_ns, log.stacks.folded_hits)
        )
        stacks = replace(log.stacks, folded_ns=ns, folded_hits=hits)
        part._trace = replace(self._trace, line_log=replace(log, runs=runs, stacks=stacks))
        part._work = self._work[spans.holds(began_ns[self._work])]
        part._operator_cpu_ns = self._operator_cpu_ns * spans.holds(self._links.operators.start_ns)
        return part

    def host_time_within(self, spans: Intervals) -> list[int]:
        """Sum the part of each line's `cpu_ns` that lies in these spans."""
        log = self._trace.line_log
        assert log
        runs, stacks = log.runs, log.stacks
        by_stack = sum_by(runs.stack, spans.covered_within(runs.start_ns, runs.end_ns), len(stacks))
        return _by_line(log).inclusive(by_stack)

    def gpu_time_of(self, work: Mask) -> list[int]:
        """Sum the part of each line's `gpu_ns` that these events make up."""
        log = self._trace.line_log
        assert log
        by_stack = self._gpu_ns(np.where(work, self._links.stack, NONE), len(log.stacks))
        return _by_line(log).inclusive(by_stack)

    def operators(self) -> list[OperatorRow]:
        operators, names = self._links.operators, self._trace.strings
        by_name = Groups(operators, operators.name, len(names))
        count = by_name.own(operators.rows != NONE)
        gpu_ns = by_name.inclusive(self._operator_gpu_ns)
        return rows_of(
            OperatorRow,
            np.add(count, gpu_ns),
            name=names,
            count=count,
            cpu_ns=by_name.once(operators.duration_ns),
            self_cpu_ns=by_name.own(self._operator_cpu_ns),
            gpu_ns=gpu_ns,
            self_gpu_ns=by_name.own(self._operator_gpu_ns),
            work=self._modelled.by_operator(operators.name, by_name.inclusive(self._own_ns)),
        )

    def operators_by_shape(self) -> list[ShapeRow]:
        operators, texts = self._links.operators, self._trace.strings
        nodes = np.flatnonzero(operators.shapes != NONE)
        pair = operators.name[nodes].astype(np.int64) * len(texts) + operators.shapes[nodes]
        pairs, group = np.unique(pair, return_inverse=True)
        count, cpu_ns, gpu_ns = (
            sum_by(group, values[nodes].astype(np.int64), len(pairs)).tolist()
            for values in (operators.rows != NONE, self._operator_cpu_ns, self._operator_gpu_ns)
        )
        of_node = np.full(len(operators), NONE)
        of_node[nodes] = group
        all_ns = (
            Groups(operators, of_node, len(pairs)).inclusive(self._own_ns) if len(pairs) else []
        )
        return rows_of(
            ShapeRow,
            np.add(count, gpu_ns),
            name=[texts[key // len(texts)] for key in pairs],
            input_shapes=self._input_shapes(pairs % len(texts)),
            shapes=[texts[key % len(texts)] for key in pairs],
            count=count,
            self_cpu_ns=cpu_ns,
            self_gpu_ns=gpu_ns,
            work=self._modelled.by_operator(of_node, all_ns),
        )

    def _input_shapes(self, texts: Ints) -> list[tuple[Dims | None, ...]]:
        """Give the dimensions that each of these texts shows."""
        events, details = self._trace.events, self._trace.details
        rows = np.flatnonzero(events.shapes != NONE)
        example = lookup(events.details[rows], last_match(events.shapes[rows], texts))
        inputs = ((details[i].inputs or ()) if i != NONE else () for i in example.tolist())
        return [tuple(each.dims for each in arguments if each.dims) for arguments in inputs]

    def modules(self) -> list[ModuleRow]:
        return self._module_rows(self._links.modules.name, self._trace.strings)

    def module_classes(self) -> list[ModuleRow]:
        used, index = np.unique(self._links.modules.name, return_inverse=True)
        classes = [class_of(self._trace.strings[name]) for name in used.tolist()]
        names, group = np.unique(np.array(classes, str), return_inverse=True)
        return self._module_rows(group[index], names.tolist())

    def _module_rows(self, group: Ints, names: Sequence[str]) -> list[ModuleRow]:
        modules = self._links.modules
        backward_cpu_ns, backward_gpu_ns = self._backward(
            self._links.forward_module_of_operator, self._links.forward_module, len(modules)
        )
        by_name, gpu_ns = (
            Groups(modules, group, len(names)),
            self._gpu_ns(self._links.module, len(modules)),
        )
        figures = {
            "count": by_name.own(modules.rows != NONE),
            "cpu_ns": by_name.once(modules.duration_ns),
            "gpu_ns": by_name.inclusive(gpu_ns),
            "backward_cpu_ns": by_name.inclusive(backward_cpu_ns),
            "backward_gpu_ns": by_name.inclusive(backward_gpu_ns),
            "self_cpu_ns": by_name.own(modules.self_ns() + backward_cpu_ns),
            "self_gpu_ns": by_name.own(gpu_ns + backward_gpu_ns),
        }
        used, first = np.unique(group, return_index=True)
        caller = np.full(len(names), NONE)
        caller[used] = lookup(group, modules.parent[first])
        # A module with several callers moves up, until it fits in its parent.
        cpu_ns = np.array(figures["cpu_ns"], np.int64)
        for each in used[np.argsort(first)].tolist():
            while caller[each] != NONE and cpu_ns[each] > cpu_ns[caller[each]]:
                caller[each] = caller[caller[each]]
        return rows_of(
            ModuleRow,
            map(any, zip(*figures.values(), strict=True)),
            name=names,
            parent=[None if each == NONE else names[each] for each in caller.tolist()],
            work=self._modelled.by_module(group, self._with_backward(figures)),
            **figures,
        )

    def _with_backward(self, figures: Mapping[str, Any]) -> list[int]:
        """Add each row's backward time to its own, on the GPU if there was any work there."""
        where = "gpu_ns" if len(self._work) else "cpu_ns"
        sums: list[int] = np.add(figures[where], figures[f"backward_{where}"]).tolist()
        return sums

    def _gpu_ns(self, owner: Ints, size: int) -> Ints:
        """Sum the device work by the owner of each event."""
        return sum_by(owner[self._work], self._trace.events.duration_ns[self._work], size)

    def _backward(self, of_operator: Ints, of_event: Ints, size: int) -> tuple[Ints, Ints]:
        """Sum backward CPU and GPU time by the owner of the forward work."""
        return sum_by(of_operator, self._operator_cpu_ns, size), self._gpu_ns(of_event, size)

    def _host_ns_in_graphs(self, size: int) -> Ints:
        """Sum the time of compiled graphs' operators by their stacks."""
        own_ns = self._operator_cpu_ns * (self._links.place_of_operator != NONE)
        return sum_by(self._links.stack_of_operator, own_ns, size)

    def _fusions(self, own_ns: Ints) -> tuple[list[SourceLine | None], list[int]]:
        """For each line with no kernel of its own, give the one that has its work, and how much."""
        log, placements = self._trace.line_log, self._trace.compiled.placements
        assert log
        links, size = self._links, len(placements)
        if len(self._work):
            time_ns = self._gpu_ns(links.place, size)
        else:
            time_ns = sum_by(links.place_of_operator, self._operator_cpu_ns, size)
        shares = defaultdict[int, Counter[SourceLine]](Counter)
        for each, ns in zip(placements, time_ns.tolist(), strict=True):
            for line in set(log.stacks.line[[*each.fused]].tolist()):
                if ns and not (own_ns[line] or each.is_backward):
                    shares[line][log.lines[log.stacks.line[each.stack]]] += ns
        targets: list[SourceLine | None] = [None] * len(log.lines)
        shared_ns = [0] * len(log.lines)
        for line, by_target in shares.items():
            targets[line], shared_ns[line] = by_target.most_common(1)[0]
        return targets, shared_ns
