"""Turning the threads' raw line logs into the model's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from nbprof.capture.lines.line_recorder import (
    CALL_BEGINS,
    KINDS,
    LINE_BEGINS,
    NO_LINE,
    LineRecorder,
    Stack,
)
from nbprof.capture.logs import Logs
from nbprof.model.columns import NONE, Ints, Mask, sum_by
from nbprof.model.lines import LineLog, LineSpans, Stacks, reading_order
from nbprof.model.notes import Note
from nbprof.model.origin import SourceLine
from nbprof.source.bytecode import Positions, is_cell_body, is_resumed, offsets_that_continue

_Place: TypeAlias = tuple[int, int]
"""The id of a code object, and an offset in it."""

_MUTED = Note(
    "muted",
    "Plain Python that ran very often was left to run unwatched, so that tracing would slow it "
    "less. Its time is on its loop or its caller, and runs marked ≥ are lower bounds.",
)
_SHORTENED = Note(
    "stacks-shortened",
    "The code had too many different call stacks to keep, so a line's time may leave out some of "
    "what it called.",
)


def build_line_log(
    logs: Logs, lanes: Sequence[int], start_ns: int, end_ns: int
) -> tuple[LineLog, list[Note]]:
    """Build the log, and notes on it. `lanes` has an entry for each thread of the logs."""
    recorders, sources = logs.threads, logs.sources
    places = {(id(s.code), s.offset): s for recorder in recorders for s in recorder.stacks}
    line_of = {key: sources.line_at(s.code, s.offset) for key, s in places.items()}
    lines = sorted(set(line_of.values()), key=reading_order)
    index = {line: position for position, line in enumerate(lines)}
    codes = {id(stack.code): stack.code for stack in places.values()}
    continuing = {key: offsets_that_continue(code) for key, code in codes.items()}
    resumptions = _resumptions(places, sources.positions)
    for code, offset in (*_later_statements(places, line_of, sources.positions), *resumptions):
        continuing[code].add(offset)

    stacks, runs, first_stack = [], [], 0
    for recorder, lane in zip(recorders, lanes, strict=True):
        own = list(recorder.stacks)
        line = [index[line_of[id(each.code), each.offset]] for each in own]
        can_be_hit = np.array([s.offset not in continuing[id(s.code)] for s in own], bool)
        stacks.append(_stacks(recorder, np.array(line, np.int32), can_be_hit, first_stack))
        runs.append(_runs(recorder, lane, can_be_hit, first_stack))
        first_stack += len(own)

    all_runs = LineSpans.concatenate(runs).clipped(start_ns, end_ns).shifted(-start_ns)
    muted = {index[line] for key, line in line_of.items() if logs.muted & {key, (key[0], None)}}
    log = LineLog(
        lines=tuple(lines),
        stacks=Stacks.concatenate(stacks),
        runs=all_runs.take(np.argsort(all_runs.lane, kind="stable")),
        main_lane=lanes[0],
        cells=sources.cells,
        undercounted=tuple(sorted(muted)),
    )
    notes = [*sources.notes, _MUTED] if muted else [*sources.notes]
    if any(recorder.has_shortened_stacks for recorder in recorders):
        notes.append(_SHORTENED)
    return log, notes


def _later_statements(
    places: Mapping[_Place, Stack], line_of: Mapping[_Place, SourceLine], positions: Positions
) -> list[_Place]:
    """Find the statements that follow a semicolon at the top level of a cell.

    IPython compiles each one apart, so each seems to begin its line anew.
    """
    columns = {
        place: positions.at(stack.code, stack.offset)[1]
        for place, stack in places.items()
        if is_cell_body(stack.code)
    }
    leftmost = defaultdict[SourceLine, dict[int, int]](dict)
    for place in sorted(columns, key=columns.__getitem__):
        leftmost[line_of[place]].setdefault(place[0], columns[place])
    first = {line: min(by_code.values()) for line, by_code in leftmost.items()}
    return [p for p in columns if leftmost[line_of[p]][p[0]] > first[line_of[p]]]


def _resumptions(places: Mapping[_Place, Stack], positions: Positions) -> list[_Place]:
    """Find where code goes on after a graph break, which seems to begin the break's line anew."""
    return [
        place
        for place, (_, code, offset, _) in places.items()
        if is_resumed(code) and positions.line_at(code, offset) == code.co_firstlineno
    ]


def _callers(stacks: Sequence[Stack]) -> Ints:
    """The code after a graph break has its function's caller, though the break's line calls it."""
    callers: list[int] = []
    for caller, code, _, _ in stacks:
        callers.append(callers[caller] if caller != NO_LINE and is_resumed(code) else caller)
    return np.array(callers, np.int32)


def _stacks(recorder: LineRecorder, line: Ints, can_be_hit: Mask, first_stack: int) -> Stacks:
    callers = _callers(recorder.stacks[: len(line)])
    entries = np.array(list(recorder.folded_ns), np.int64)
    stack, is_hit = _decoded(entries, can_be_hit)
    counts = np.array(list(recorder.folded_entries.values()), np.int64)
    return Stacks(
        line=line,
        parent=np.where(callers == NO_LINE, NONE, callers + first_stack),
        folded_ns=sum_by(stack, np.array(list(recorder.folded_ns.values()), np.int64), len(line)),
        folded_hits=sum_by(stack, counts * is_hit, len(line)),
    )


def _runs(recorder: LineRecorder, lane: int, can_be_hit: Mask, first_stack: int) -> LineSpans:
    times_ns, entries = np.array(recorder.log, np.int64).reshape(-1, 2).T
    times_ns = np.maximum.accumulate(times_ns)  # A signal handler can log out of turn.
    stack, is_hit = _decoded(entries[:-1], can_be_hit)
    runs = LineSpans(
        lane=np.full(len(stack), lane, np.int32),
        stack=(stack + first_stack).astype(np.int32),
        start_ns=times_ns[:-1],
        end_ns=times_ns[1:],
        is_hit=is_hit,
    )
    return runs.take(stack != NO_LINE)


def _decoded(entries: Ints, can_be_hit: Mask) -> tuple[Ints, Mask]:
    """Split entries of the log into their stacks, and whether each is an execution of its line."""
    stack, kind = np.divmod(entries, KINDS)
    stack[stack >= len(can_be_hit)] = NO_LINE  # Another thread may still have been logging.
    return stack, np.isin(kind, (LINE_BEGINS, CALL_BEGINS)) & np.append(can_be_hit, False)[stack]
