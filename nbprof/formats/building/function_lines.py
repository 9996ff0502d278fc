"""A line log at function level, for a file that was recorded with Python stacks."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nbprof.formats.building.batches import Memo
from nbprof.model.columns import NONE, Ints
from nbprof.model.events import Events, Kind
from nbprof.model.lines import LineLog, LineSpans, Stacks
from nbprof.model.notes import Note
from nbprof.model.origin import SourceLine
from nbprof.model.trace import Trace
from nbprof.source.frame_names import Frame, shortened, users_frames
from nbprof.source.module_names import class_of

_FUNCTION_LEVEL = Note(
    "function-level",
    "The source view comes from the trace's Python stacks, so each row is a function or a call "
    "site rather than a line, and the code itself is not in the file.",
)


@dataclass(frozen=True, eq=False)
class CallStacks:
    """Operators whose `name` indexes `texts`: frames joined by ";", innermost first."""

    operators: Events
    texts: Sequence[str]


def with_source_view(trace: Trace, call_stacks: CallStacks | None = None) -> Trace:
    """Add a line log made from the Python stacks, and shorten the paths in frames' names."""
    events, strings = trace.events, list(trace.strings)
    calls = events.take(events.kind == Kind.PYTHON)
    has_frames = len(calls) > 0
    if has_frames:
        names = np.unique(calls.name).tolist()
        frames = {name: users_frames([strings[name]]) for name in names}
        for name, owner in _owners_of_forward(trace, calls).items():
            frames[name] = tuple(
                dataclasses.replace(f, function=f"{owner}.forward") for f in frames[name]
            )
        for name in names:
            strings[name] = shortened(strings[name])
        trace = dataclasses.replace(trace, strings=tuple(strings))
    elif call_stacks and len(call_stacks.operators):
        calls = call_stacks.operators
        frames = {i: users_frames(t.split(";")[::-1]) for i, t in enumerate(call_stacks.texts)}
    else:
        return trace

    calls = calls.take(np.isin(calls.name, [name for name in frames if frames[name]]))
    # A thread that only waits, as a progress bar's does, would be listed as busy throughout.
    works = events.is_call
    if (on_working_thread := np.isin(calls.lane, events.lane[works])).any():
        calls = calls.take(on_working_thread)
    if not len(calls):
        return trace
    log = _line_log(calls, frames, whole_stacks=not has_frames)
    return dataclasses.replace(trace, line_log=log, notes=(*trace.notes, _FUNCTION_LEVEL))


def _owners_of_forward(trace: Trace, calls: Events) -> dict[int, str]:
    """Find the class of each function named forward, from the module call that it began in."""
    modules = trace.events.take(trace.events.is_a(Kind.MODULE))
    modules, owners = modules.take(np.argsort(modules.start_ns, kind="stable")), {}
    for name, row in zip(*np.unique(calls.name, return_index=True), strict=True):
        if trace.strings[name].endswith("): forward"):
            holds = (modules.start_ns <= calls.start_ns[row]) & (
                modules.end_ns >= calls.end_ns[row]
            )
            for module in modules.name[holds & (modules.lane == calls.lane[row])][-1:]:
                owners[int(name)] = class_of(trace.strings[module])
    return owners


def _rows_by_lane(sorted_lane: Ints) -> list[Ints]:
    return np.split(np.arange(len(sorted_lane)), np.flatnonzero(np.diff(sorted_lane)) + 1)


def _line_log(calls: Events, frames: dict[int, tuple[Frame, ...]], whole_stacks: bool) -> LineLog:
    """Build the log. A call's frames extend its caller's stack, unless `whole_stacks`."""
    calls = calls.take(np.lexsort((-calls.end_ns, calls.start_ns, calls.lane)))
    # Files come in the order in which they were first called, which puts a script before libraries.
    met = [
        frame
        for name in dict.fromkeys(
            calls.take(np.argsort(calls.start_ns, kind="stable")).name.tolist()
        )
        for frame in frames[name]
    ]
    order = {file: n for n, file in enumerate(dict.fromkeys(frame.file for frame in met))}
    places = sorted(set(met), key=lambda frame: (order[frame.file], frame))
    line_of = {frame: line for line, frame in enumerate(places)}
    stacks = Memo[tuple[int, int]]()

    def call(key: tuple[int, int]) -> int:
        caller, name = key
        stack = NONE if whole_stacks else caller
        for frame in frames[name]:
            stack = stacks[stack, line_of[frame]]
        return stack

    callees = Memo(call)
    runs = LineSpans.concatenate(
        [_runs(calls.take(rows), callees) for rows in _rows_by_lane(calls.lane)]
    )
    parent, line = np.array(list(stacks), np.int32).T
    zeros = np.zeros(len(stacks), np.int64)
    hits = _calls_through(parent, runs) if whole_stacks else zeros
    return LineLog(
        lines=tuple(SourceLine(p.file, p.line, p.function, function=p.function) for p in places),
        stacks=Stacks(line=line, parent=parent, folded_ns=zeros, folded_hits=hits),
        runs=runs,
        main_lane=int(np.bincount(calls.lane, calls.duration_ns).argmax()),
        cells={},
    )


def _calls_through(parent: Ints, runs: LineSpans) -> Ints:
    """Count each stack's calls as hits of its callers, whose own starts are not recorded."""
    own = np.bincount(runs.stack[runs.is_hit], minlength=len(parent))
    total = own.copy()
    for stack in np.flatnonzero(parent != NONE)[::-1]:
        total[parent[stack]] += total[stack]
    through: Ints = total - own
    return through


def _runs(calls: Events, callees: Memo[tuple[int, int]]) -> LineSpans:
    """Flatten one thread's nested calls. Each run lasts until the stack next changes."""
    changes = np.fromiter(_stack_changes(calls, callees), np.dtype((np.int64, 3)))
    time_ns, stack, is_hit = changes.T
    runs = LineSpans(
        lane=np.full(len(changes) - 1, calls.lane[0]),
        stack=stack[:-1].astype(np.int32),
        start_ns=time_ns[:-1],
        end_ns=time_ns[1:],
        is_hit=is_hit[:-1].astype(bool),
    )
    return runs.take(runs.stack != NONE)


def _stack_changes(
    calls: Events, callees: Memo[tuple[int, int]]
) -> Iterator[tuple[int, int, bool]]:
    """The time, the new stack, and whether a call began."""
    ends_ns: list[int] = []
    stacks = [NONE]
    columns = (calls.name.tolist(), calls.start_ns.tolist(), calls.end_ns.tolist())
    for name, start_ns, end_ns in zip(*columns, strict=True):
        while ends_ns and ends_ns[-1] <= start_ns:
            stacks.pop()
            yield ends_ns.pop(), stacks[-1], False
        # Rounding can make a call outlast its caller.
        ends_ns.append(min(end_ns, ends_ns[-1]) if ends_ns else end_ns)
        stacks.append(callees[stacks[-1], name])
        yield start_ns, stacks[-1], stacks[-1] != stacks[-2]
    while ends_ns:
        stacks.pop()
        yield ends_ns.pop(), stacks[-1], False
