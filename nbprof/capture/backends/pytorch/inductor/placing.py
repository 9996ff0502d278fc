"""Matching the events inside each run of a compiled graph with the calls of its wrapper."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from nbprof.capture.backends.pytorch.compiles import break_in_words
from nbprof.capture.backends.pytorch.inductor import edits, private
from nbprof.capture.backends.pytorch.inductor.origins import Origins
from nbprof.capture.backends.pytorch.inductor.wrapper import Call, calls_in
from nbprof.capture.backends.pytorch.private import graph_breaks
from nbprof.formats.building.alignment import aligned
from nbprof.model.columns import NONE, Ints, lookup
from nbprof.model.compiled import CompiledCall, GraphBreak
from nbprof.model.events import Events, Kind, launch_rows
from nbprof.model.notes import Note
from nbprof.model.roles import Role
from nbprof.model.trace import Trace
from nbprof.source.sources import Sources

_GONE = Note(
    "compiled-lines",
    "Some compiled code has no lines, because its graphs were not found. "
    "torch.compiler.reset() frees them, and gc.freeze() hides them.",
)


class _GraphRun(NamedTuple):
    row: int
    key: str
    region: str | None
    is_backward: bool
    operators: list[int]
    """The rows of those directly inside it."""


def with_compiled_calls(trace: Trace, sources: Sources) -> Trace:
    if not trace.events.has(Role.COMPILED_REGION).any():
        return trace
    breaks = {}
    for reason, stack in graph_breaks():
        for line in [*filter(None, (sources.users_line(*frame) for frame in stack))][-1:]:
            breaks[line] = GraphBreak(line.file, line.line, break_in_words(reason))
    trace = replace(trace, compiled=replace(trace.compiled, breaks=tuple(breaks.values())))
    runs = list(_graph_runs(trace))
    return _Placer(trace, runs, sources).placed() if runs else trace


def _graph_runs(trace: Trace) -> Iterator[_GraphRun]:
    """Two functions can share a graph, so each run is paired with the region that it ran for."""
    events, strings = trace.events, trace.strings
    if not any(map(private.GRAPH_SPAN.match, strings)):
        return
    rows = events.rows(Kind.OPERATOR)
    rows = rows[np.lexsort((-events.end_ns[rows], events.start_ns[rows]))]
    keys, regions = (
        {i: found[1] for i, found in enumerate(map(pattern.match, strings)) if found}
        for pattern in (private.GRAPH_SPAN, private.REGION_SPAN)
    )
    region_of_sequence: dict[int, str | None] = {}
    open_spans: dict[int, list[tuple[int, str | None, bool, _GraphRun | None]]] = {}
    columns = (
        getattr(events, each)[rows].tolist() for each in ("lane", "name", "end_ns", "sequence")
    )
    for row, lane, name, end_ns, sequence in zip(rows.tolist(), *columns, strict=True):
        around = open_spans.setdefault(lane, [])
        while around and around[-1][0] < end_ns:
            around.pop()
        _, region, is_backward, run = around[-1] if around else (0, None, False, None)
        if run:
            run.operators.append(row)
        if name in regions:
            region, is_backward = regions[name], False
        elif strings[name] == private.FORWARD_SPAN:
            region_of_sequence[sequence] = region
        elif strings[name] == private.BACKWARD_SPAN:
            region, is_backward = region_of_sequence.get(sequence), True
        run = _GraphRun(row, keys[name], region, is_backward, []) if name in keys else None
        around.append((end_ns, region, is_backward, run))
        yield from [run] if run else ()


class _Placer:
    def __init__(self, trace: Trace, runs: Sequence[_GraphRun], sources: Sources) -> None:
        self._trace, self._runs, self._sources = trace, runs, sources
        keys, regions = {run.key for run in runs}, {run.region or "" for run in runs}
        self._graphs, self._regions = private.live_graphs(keys, regions)
        self._numbers = {CompiledCall(): 0}
        self._place = np.full(len(trace.events), NONE, np.int32)
        self._strings = list(trace.strings)
        self._cpp_calls: list[tuple[int, ...]] = []
        """The lane, start, end, name and place of each."""
        events = trace.events
        launch = launch_rows(events)
        is_replayed = lookup(events.role, launch) == Role.GRAPH_LAUNCH.value
        replayed = np.flatnonzero(events.is_a(Kind.KERNEL) & is_replayed)
        order = np.lexsort((events.start_ns[replayed], events.start_ns[launch[replayed]]))
        self._replayed: Ints = replayed[order]
        self._replayed_at_ns = events.start_ns[launch[self._replayed]]

    def placed(self) -> Trace:
        trace, calls_of, notes = self._trace, cache(self._calls_of), []
        for run in self._runs:
            self._place[run.row] = 0
            if run.key in self._graphs and run.region in self._regions:
                calls, numbers = calls_of(run.key, run.region, run.is_backward)
                self._place_operators(run, calls, numbers)
                self._place_replayed(run, calls, numbers)
            elif run.region:
                notes = [_GONE]
        lane, start_ns, end_ns, name, place = np.array(self._cpp_calls, np.int64).reshape(-1, 5).T
        spans = {"end_ns": end_ns, "lane": lane, "name": name, "place": place}
        added = Events.of(start_ns, kind=Kind.OPERATOR, role=Role.FUSED_ON_CPU, **spans)
        return replace(
            trace,
            events=Events.concatenate([replace(trace.events, place=self._place), added]),
            strings=tuple(self._strings),
            compiled=replace(trace.compiled, calls=tuple(self._numbers)),
            notes=(*trace.notes, *notes),
        )

    def _calls_of(self, key: str, region: str, is_backward: bool) -> tuple[list[Call], list[int]]:
        graph, numbers = self._graphs[key], self._numbers
        calls = calls_in(graph.wrapper, graph.marks)
        keys = {run.key for run in self._runs if run.region == region} & self._graphs.keys()
        nodes = self._regions[region]
        cached = {each: edits.cached_stacks(self._graphs[each]) for each in keys}
        live = edits.live_stacks(nodes)
        if any(edits.was_rearranged(stacks, live) for stacks in cached.values()):
            origins = [CompiledCall(is_backward=is_backward)] * len(calls)
        else:
            is_edited = any(edits.was_edited(stacks, live) for stacks in cached.values())
            anchors = edits.innermost_anchors(cached[key], live)
            origins = Origins(graph, nodes, self._sources, anchors, is_edited).of(
                calls, is_backward
            )
        self._strings += sorted({each.name for each in calls if each.is_cpp} - {*self._strings})
        return calls, [numbers.setdefault(each, len(numbers)) for each in origins]

    def _place_operators(self, run: _GraphRun, calls: list[Call], numbers: list[int]) -> None:
        """Every name must match, in order. A run that tunes its kernels, for one, does not."""
        events, strings = self._trace.events, self._trace.strings
        names = [strings[each] for each in events.name[run.operators].tolist()]
        shared = {call.name for call in calls}.intersection(names)
        rows = [row for row, name in zip(run.operators, names, strict=True) if name in shared]
        seen = [index for index, call in enumerate(calls) if call.name in shared]
        if [calls[index].name for index in seen] != [name for name in names if name in shared]:
            return
        self._place[rows] = [numbers[index] for index in seen]
        # A C++ call has the time between its neighbours, if no other call lies there.
        ends_ns = [events.start_ns[run.row], *events.end_ns[rows]]
        starts_ns = [*events.start_ns[rows], events.end_ns[run.row]]
        gaps = zip([-1, *seen], [*seen, len(calls)], ends_ns, starts_ns, strict=True)
        for before, after, start_ns, end_ns in gaps:
            if after - before == 2 and calls[before + 1].is_cpp and end_ns - start_ns > 2:
                name, lane = self._strings.index(calls[before + 1].name), events.lane[run.row]
                self._cpp_calls.append((lane, start_ns + 1, end_ns - 1, name, numbers[before + 1]))

    def _place_replayed(self, run: _GraphRun, calls: list[Call], numbers: list[int]) -> None:
        events, strings = self._trace.events, self._trace.strings
        first, end = np.searchsorted(
            self._replayed_at_ns, [events.start_ns[run.row], events.end_ns[run.row]]
        )
        if len(rows := self._replayed[first:end]):
            expected = [call.name if call.is_generated else None for call in calls]
            if owners := aligned(expected, [strings[each] for each in events.name[rows].tolist()]):
                self._place[rows] = [0 if each is None else numbers[each] for each in owners]
