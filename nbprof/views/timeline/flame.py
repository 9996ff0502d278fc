"""The flame graph: lines, modules, operators and kernels as one tree, with repeats added up."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from nbprof.analysis.core.nesting import Nesting, innermost_open
from nbprof.analysis.core.trees import Forest
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import NONE, Ints, Mask, Spans, distinct_rows, lookup, sum_by
from nbprof.model.events import Kind
from nbprof.model.roles import Role
from nbprof.views.timeline import palette
from nbprof.views.timeline.labels import Labels
from nbprof.views.timeline.parts import Frames, Label
from nbprof.views.timeline.source_lanes import LineCalls


class FrameTable:
    """Numbers each distinct path of labels once."""

    def __init__(self) -> None:
        self._frames: dict[tuple[int, int], int] = {}

    def below(self, frame: int, labels: Iterable[int]) -> int:
        """Find the frame that these labels lead to, the outermost first."""
        for label in labels:
            frame = self._frames.setdefault((frame, label), len(self._frames))
        return frame

    def with_times(self, frame: Ints, host_ns: Ints, gpu_ns: Ints) -> Frames:
        """Finish the table, adding up the times by frame."""
        parent, label = np.array(list(self._frames), np.int32).reshape(-1, 2).T
        host_ns, gpu_ns = (sum_by(frame, ns, len(label)) for ns in (host_ns, gpu_ns))
        # A frame can have no slices of its own, or have calls on several threads at once.
        for nodes in Forest(parent).levels[:0:-1]:
            host_ns = np.maximum(host_ns, sum_by(parent[nodes], host_ns[nodes], len(label)))
        return Frames(parent, label, host_ns, gpu_ns)


@dataclass(frozen=True, eq=False)
class _Calls(Spans):
    """Nodes of the call tree."""

    start_ns: Ints
    end_ns: Ints
    lane: Ints
    parent: Ints
    label: Ints
    stack: Ints
    """The lines that called it, which head its path if nothing on its own thread holds it."""
    forward: Ints
    """For the outermost operator of a backward node, the path of its forward modules."""


class Flame:
    """Gives a frame to each call of a line, module or operator, and to the GPU's work."""

    def __init__(self, process: ProcessAnalysis, labels: Labels, lines: LineCalls) -> None:
        events, links = process.events, process.links
        runtime, work = events.rows(Kind.RUNTIME), np.flatnonzero(events.on_device)
        kinds = [
            _calls(lines, lines.parent, lines.label),
            *(
                _with_outer_lines(process, c, lines)
                for c in _modules_and_operators(process, labels)
            ),
            _leaves(process, labels, runtime),
        ]
        firsts = np.cumsum([0, *map(len, kinds)])
        parent = np.concatenate([_parents(kinds, firsts, index) for index in range(len(kinds))])
        # The GPU's work hangs beside its launch, or under its operator if a range cut that off.
        node_of_launch = np.full(len(events), NONE)
        node_of_launch[runtime] = firsts[3] + np.arange(len(runtime))
        caller, operator = (
            lookup(parent, lookup(node_of_launch, links.launch[work])),
            links.operator[work],
        )
        caller = np.where((caller == NONE) & (operator != NONE), firsts[2] + operator, caller)
        calls = _Calls.concatenate([*kinds, _leaves(process, labels, work)])
        parent = np.concatenate([parent, caller])
        # Old traces file each step as an operator, whose number would keep repeats apart.
        is_step = events.has(Role.PROFILER_STEP) & events.is_a(Kind.OPERATOR)
        steps = firsts[2] + links.operator[is_step]
        parent = np.where(np.isin(parent, steps), lookup(parent, parent), parent)

        table = FrameTable()
        frame = _frames(replace(calls, parent=parent), labels, table)
        frame[steps] = NONE
        self.of_line_call = frame[: len(lines)]
        rows = np.concatenate([links.modules.rows, links.operators.rows, runtime, work])
        of_event = np.full(len(events) + 1, NONE, np.int32)  # NONE indexes the spare slot.
        of_event[rows] = frame[len(lines) :]
        self.of_event = of_event[:-1]
        each_ns = np.concatenate([lines.duration_ns, events.duration_ns])
        on_gpu = np.concatenate([np.zeros(len(lines), bool), events.on_device])
        self.frames = table.with_times(
            np.concatenate([self.of_line_call, self.of_event]), each_ns * ~on_gpu, each_ns * on_gpu
        )


def widest(frames: Frames, count: int) -> Mask:
    """Mark the frames with the largest shares of either time."""
    share = np.zeros(len(frames))
    for total_ns in (frames.host_ns, Forest(frames.parent).subtree_sums(frames.gpu_ns)):
        share = np.maximum(share, total_ns / max(total_ns[0], 1))
    return np.isin(np.arange(len(frames)), np.argsort(-share, kind="stable")[: max(count, 1)])


def _calls(spans: Nesting | LineCalls, parent: Ints, label: Ints, **more: Ints) -> _Calls:
    none = dict.fromkeys(("stack", "forward"), np.full(len(label), NONE))
    return _Calls(spans.start_ns, spans.end_ns, spans.lane, parent, label, **none | more)


def _modules_and_operators(process: ProcessAnalysis, labels: Labels) -> list[_Calls]:
    links = process.links
    modules, operators, forward = links.modules, links.operators, links.forward_of_operator
    outermost = np.where(lookup(forward, operators.parent) == NONE, forward, NONE)
    path = lookup(labels.path_of_module, lookup(links.module_of_operator, outermost))
    return [
        _calls(modules, modules.parent, labels.of_module, stack=lookup(links.stack, modules.rows)),
        _calls(
            operators,
            operators.parent,
            labels.of_operator,
            stack=links.stack_of_operator,
            forward=path,
        ),
    ]


def _with_outer_lines(process: ProcessAnalysis, calls: _Calls, lines: LineCalls) -> _Calls:
    """Give a call that itself runs lines the main thread's line, rather than one of those.

    A backward node does so when checkpointing repeats a forward pass, or in a hook.
    """
    log = process.trace.line_log
    if log is None:
        return calls
    in_middle = innermost_open(lines, lines.parent, calls, np.zeros(len(calls), np.int64))
    runs_lines = (in_middle != NONE) & (lookup(lines.duration_ns, in_middle) < calls.duration_ns)
    on_main = replace(calls, lane=np.full(len(calls), log.main_lane))
    outer = lookup(lines.stack, innermost_open(lines, lines.parent, on_main, calls.duration_ns))
    return replace(calls, stack=np.where(runs_lines, outer, calls.stack))


def _leaves(process: ProcessAnalysis, labels: Labels, rows: Ints) -> _Calls:
    events, links, none = process.events, process.links, np.full(len(rows), NONE)
    # A launch can bear the wrong thread, which its link to an operator has put right.
    lane = lookup(links.operators.lane, links.operator[rows])
    lane = np.where(lane == NONE, events.lane[rows], lane)
    spans = events.start_ns[rows], events.end_ns[rows]
    return _Calls(*spans, lane, none, labels.of_event[rows], links.stack[rows], none)


def _parents(kinds: list[_Calls], firsts: Ints, index: int) -> Ints:
    """Find the shortest call that holds each of one kind, as its number among all the kinds."""
    calls, parent = kinds[index], np.full(len(kinds[index]), NONE)
    shortest_ns = np.full(len(calls), np.iinfo(np.int64).max)
    for position, others in enumerate(kinds[:-1]):
        # Of two calls that last equally long, the one of the earlier kind is the outer.
        least_ns = calls.duration_ns + (position > index)
        holder = calls.parent
        if position != index:
            holder = innermost_open(others, others.parent, calls, least_ns)
        length_ns = lookup(others.duration_ns, holder)
        is_closer = (holder != NONE) & (length_ns <= shortest_ns)
        parent[is_closer] = firsts[position] + holder[is_closer]
        shortest_ns[is_closer] = length_ns[is_closer]
    return parent


def _frames(calls: _Calls, labels: Labels, table: FrameTable) -> Ints:
    root = table.below(NONE, labels.add([Label(palette.WHOLE, "All")]).tolist())
    frame = np.full(len(calls), NONE, np.int32)
    stack = np.where(calls.parent == NONE, calls.stack, NONE)
    for nodes in Forest(calls.parent).levels:
        parts = (
            lookup(frame, calls.parent[nodes]),
            stack[nodes],
            calls.forward[nodes],
            calls.label[nodes],
        )
        number, examples = distinct_rows(*parts)
        found = [
            table.below(
                root if outer == NONE else outer,
                (*labels.line_paths[lines][::-1], *labels.module_paths[forward][::-1], label),
            )
            for outer, lines, forward, label in zip(
                *(p[examples].tolist() for p in parts), strict=True
            )
        ]
        frame[nodes] = np.array(found, np.int32)[number]
    return frame
