"""Leaving out the user's code that no view shows, since it can hold a token or a password."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nbprof.model.columns import NONE
from nbprof.model.lines import WITHHELD, LineLog, enclosing_lines
from nbprof.model.origin import Origin, SourceLine
from nbprof.model.state import Snapshot
from nbprof.model.trace import Trace

_STATEMENT = re.compile(r"\s*(?!#|%%)\W*\w")
_FUNCTION = re.compile(r"\s*(async\s+)?def\s")


def without_unshown_code(trace: Trace) -> Trace:
    """Keep the lines that ran and those that they are indented under. This is what is saved."""
    trace = without_unshown_origins(trace)
    if (log := trace.line_log) is None:
        return trace
    ran = _lines_that_ran(log)
    numbers: dict[str, set[int]] = {}
    for line in (*ran, *(each.line for worker in trace.workers for each in worker.lines)):
        numbers.setdefault(line.file, set()).add(line.line)
    lines = tuple(line if line in ran else replace(line, source="") for line in log.lines)
    cells = {
        name: _shown_part(text, numbers[name])
        for name, text in log.cells.items()
        if name in numbers
    }
    return replace(trace, line_log=replace(log, lines=lines, cells=cells))


def without_unshown_origins(trace: Trace) -> Trace:
    """Drop the code that initialised CUDA or made a context, unless it is a line that ran here.

    It is often a whole cell from the top of the notebook, and a report gives only its number.
    """
    if trace.state_before is None and trace.state_after is None:
        return trace
    ran = _lines_that_ran(trace.line_log) if trace.line_log else ()
    places = {(line.file, line.line) for line in ran}

    def origin(of: Origin | None) -> Origin | None:
        return of if of is None or (of.file, of.line) in places else replace(of, source="")

    def state(of: Snapshot | None) -> Snapshot | None:
        if of is None:
            return None
        devices = (replace(d, context_created_by=origin(d.context_created_by)) for d in of.devices)
        return replace(of, initialised_by=origin(of.initialised_by), devices=tuple(devices))

    return replace(
        trace, state_before=state(trace.state_before), state_after=state(trace.state_after)
    )


def _lines_that_ran(log: LineLog) -> set[SourceLine]:
    """Callers count. A line that ran only in the steps that `--skip` left out does not."""
    stacks = log.stacks
    has_run = np.append((stacks.folded_ns > 0) | (stacks.folded_hits > 0), False)  # Last is NONE.
    has_run[log.runs.stack] = True
    parents = stacks.parent.tolist()
    for stack in np.flatnonzero(has_run).tolist():
        while (stack := parents[stack]) != NONE and not has_run[stack]:
            has_run[stack] = True
    return {log.lines[index] for index in np.unique(stacks.line[has_run[:-1]]).tolist()}


def _shown_part(cell: Sequence[str], ran: set[int]) -> tuple[str, ...]:
    """Blank what no view shows. In a function that ran, a mark says that code is missing."""
    enclosing = enclosing_lines(cell)

    def function_of(number: int) -> int | None:
        return next((n for n in enclosing.get(number, ()) if _FUNCTION.match(cell[n - 1])), None)

    shown = ran.union(*(enclosing.get(number, ()) for number in ran))
    functions = set(map(function_of, ran))

    def stand_in(number: int, text: str) -> str:
        is_code = _STATEMENT.match(text) and function_of(number) in functions
        return WITHHELD if is_code or text == WITHHELD else ""

    return tuple(text if n in shown else stand_in(n, text) for n, text in enumerate(cell, 1))
