"""Putting the lines and modules of compiled code into a trace, as if they had been seen to run.

All the tables and views then have them, and the lines that called the code keep their totals.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from nbprof.analysis.core.links import Links, link
from nbprof.analysis.core.nesting import latest_started
from nbprof.model.columns import NONE, Ints, lookup
from nbprof.model.compiled import CompiledCall, Placement, common_start
from nbprof.model.events import Events, Kind
from nbprof.model.lines import LineLog, LineSpans, Stacks, reading_order
from nbprof.model.notes import Note
from nbprof.model.origin import SourceLine
from nbprof.model.trace import Trace
from nbprof.source.module_names import path_of
from nbprof.units import percent

_LEAST_SHARE_TOLD = 0.01


def with_compiled_lines(trace: Trace) -> Trace:
    if not (calls := trace.compiled.calls):
        return trace
    events, links, strings = trace.events, link(trace), list(trace.strings)
    rows = np.flatnonzero(events.place != NONE)
    forward = links.forward[rows]
    outer = np.where(forward == NONE, links.stack[rows], lookup(links.stack_of_operator, forward))
    module = np.where(
        forward == NONE, links.module[rows], lookup(links.module_of_operator, forward)
    )
    uses = np.stack([events.place[rows], outer, lookup(links.modules.name, module)], axis=1)
    distinct, number = np.unique(uses, axis=0, return_inverse=True)
    number = number.reshape(-1)

    tree, placements, paths = _Tree(trace.line_log), [], []
    index = {text: position for position, text in enumerate(strings)}

    def number_of(name: str) -> int:
        if name not in index:
            index[name] = len(strings)
            strings.append(name)
        return index[name]

    for call_number, stack, around in distinct.tolist():
        call = calls[call_number]
        names = _module_names(call, None if around == NONE else strings[around])
        paths.append(tuple(map(number_of, names)))
        own, *fused = (tree.below(stack, lines) for lines in (call.lines, *call.fused))
        placements.append(Placement(own, NONE, tuple(fused), call.is_backward, call.embeds))

    is_forward = ~np.array([each.is_backward for each in placements], bool)[number]
    # XLA's operations run beside the thread that called them, and not in its place.
    on_host = is_forward & ~events.on_device[rows] & (not trace.provenance.is_xla)
    stack = np.array([each.stack for each in placements])[number]
    log = tree.log(events.take(rows[on_host & (stack != NONE)]), stack[on_host & (stack != NONE)])
    in_modules = is_forward & np.array(list(map(bool, paths)))[number]
    modules = _module_calls(events, links, rows[in_modules], [paths[n] for n in number[in_modules]])
    # A module whose forward work was all fused into another's has no call, and no row.
    called = set(modules.name.tolist())
    innermost = (next((n for n in reversed(path) if n in called), NONE) for path in paths)
    placements = [replace(each, module=n) for each, n in zip(placements, innermost, strict=True)]
    place = events.place.copy()
    place[rows] = number
    return replace(
        trace,
        events=Events.concatenate([replace(events, place=place), modules]),
        strings=tuple(strings),
        line_log=log,
        compiled=replace(trace.compiled, calls=(), placements=tuple(placements)),
        notes=(*trace.notes, *_unplaced_note(trace, links)),
    )


def _module_names(call: CompiledCall, around: str | None) -> list[str]:
    owner = path_of(around) if around else "self"
    names = (owner + each if each.startswith(".") else each for each in call.modules)
    return [each for each in names if each != around]


class _Tree:
    """A line log's stacks, to which more can be added."""

    def __init__(self, log: LineLog | None) -> None:
        ids, times = np.zeros(0, np.int32), np.zeros(0, np.int64)
        runs = LineSpans(ids, ids, times, times, ids.astype(bool))
        self._log = log or LineLog((), Stacks(ids, ids, times, times), runs, 0, {})
        self._lines = [self._log.lines[each] for each in self._log.stacks.line.tolist()]
        self._parents: list[int] = self._log.stacks.parent.tolist()
        self._added: dict[tuple[int, SourceLine], int] = {}

    def below(self, stack: int, lines: Sequence[SourceLine]) -> int:
        """Add these frames to a stack. No frames give NONE."""
        if not lines:
            return NONE
        if stack != NONE and _stands_in_for(self._lines[stack], lines[0]):
            stack = self._parents[stack]
        for line in lines:
            if (stack, line) not in self._added:
                self._added[stack, line] = len(self._lines)
                self._lines.append(line)
                self._parents.append(stack)
            stack = self._added[stack, line]
        return stack

    def log(self, calls: Events, stack: Ints) -> LineLog | None:
        """Finish the log, in which these calls now have runs of those stacks."""
        old = self._log
        if not self._lines:
            return None
        lines = sorted({*old.lines, *self._lines}, key=reading_order)
        index = {line: position for position, line in enumerate(lines)}
        zeros = np.zeros(len(self._added), np.int64)
        stacks = Stacks(
            np.array([index[each] for each in self._lines], np.int32),
            np.array(self._parents, np.int32),
            np.append(old.stacks.folded_ns, zeros),
            np.append(old.stacks.folded_hits, zeros),
        )
        return replace(
            old,
            lines=tuple(lines),
            stacks=stacks,
            runs=_spliced(old.runs, calls, stack),
            undercounted=tuple(sorted(index[old.lines[each]] for each in old.undercounted)),
        )


def _stands_in_for(running: SourceLine, first: SourceLine) -> bool:
    """Dynamo's own version of a function stays on its `def`, or on a break, while a graph runs."""
    is_its_function = (running.file, running.function) == (first.file, first.function)
    return is_its_function and running.line <= first.line


def _spliced(runs: LineSpans, calls: Events, stack: Ints) -> LineSpans:
    """Cut each call out of the run that holds it, and make it a run of its own."""
    run = latest_started(runs.lane, runs.start_ns, calls.lane, (calls.start_ns + calls.end_ns) // 2)
    order = np.flatnonzero(run != NONE)
    order = order[np.lexsort((calls.start_ns[order], run[order]))]
    run, stack, held = run[order], stack[order].astype(np.int32), runs.take(run[order])
    start_ns, end_ns = (
        t[order].clip(held.start_ns, held.end_ns) for t in (calls.start_ns, calls.end_ns)
    )
    is_first, is_last = np.diff(run, prepend=NONE) != 0, np.diff(run, append=NONE) != 0
    first_end_ns, never = runs.end_ns.copy(), np.zeros(len(run), bool)
    first_end_ns[run[is_first]] = start_ns[is_first]
    next_ns = np.where(is_last, held.end_ns, np.roll(start_ns, -1)).clip(end_ns)
    inside = LineSpans(held.lane, stack, start_ns, end_ns, never)
    after = LineSpans(held.lane, held.stack, end_ns, next_ns, never)
    parts = LineSpans.concatenate([replace(runs, end_ns=first_end_ns), inside, after])
    turn = np.concatenate([np.full(len(runs), -1), *(2 * np.arange(len(run)) + n for n in (0, 1))])
    return parts.take(np.lexsort((turn, np.concatenate([np.arange(len(runs)), run, run]))))


def _module_calls(
    events: Events, links: Links, rows: Ints, paths: Sequence[tuple[int, ...]]
) -> Events:
    """Give each module a call that spans its operators, within one run of a graph.

    A replayed kernel has no operator, so it stands for a nanosecond at the start of the run.
    """
    operators, nodes, is_replayed = links.operators, links.operator[rows], events.on_device[rows]
    graphs = np.where(is_replayed, nodes, operators.parent[nodes]).tolist()
    spans: list[list[int]] = []
    """The lane, start, end and name of each."""
    for graph, calls in groupby(np.lexsort((events.start_ns[rows], graphs)), graphs.__getitem__):
        around: list[list[int]] = []
        for position, each in enumerate(calls):
            first_ns, last_ns = events.start_ns[rows[each]], events.end_ns[rows[each]]
            if is_replayed[each]:
                first_ns = (last_ns := operators.start_ns[graph] + 2 * position + 2) - 1
            del around[len(common_start([[span[3] for span in around], paths[each]])) :]
            begun = [[operators.lane[graph], first_ns, 0, n] for n in paths[each][len(around) :]]
            around += begun
            spans += begun
            for span in around:
                span[2] = last_ns
    lane, start_ns, end_ns, name = np.array(spans, np.int64).reshape(-1, 4).T
    return Events.of(start_ns, end_ns=end_ns, kind=Kind.MODULE, lane=lane, name=name)


def _unplaced_note(trace: Trace, links: Links) -> Iterator[Note]:
    events, operators = trace.events, links.operators
    if events.on_device.any():
        place, time_ns = links.place[events.on_device], events.duration_ns[events.on_device]
    else:
        place, time_ns = links.place[operators.rows], operators.self_ns()
    is_unknown = np.array([not (c.lines or c.modules) for c in trace.compiled.calls] + [False])
    unknown_ns, all_ns = int(time_ns[is_unknown[place]].sum()), int(time_ns[place != NONE].sum())
    # Most of a Keras model has layers, and no line of the user's.
    if unknown_ns > _LEAST_SHARE_TOLD * all_ns and not trace.facts.layers:
        share = percent(unknown_ns, all_ns)
        yield Note(
            "unplaced", f"Of the compiled code's time, {share} could not be placed inside it."
        )
