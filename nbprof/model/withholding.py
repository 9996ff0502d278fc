"""Leaving out the user's text that no view shows, since it can hold a token or a password."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from nbprof.model.columns import NONE, Mask
from nbprof.model.facts import Facts, Statement
from nbprof.model.lines import WITHHELD, LineLog, enclosing_lines
from nbprof.model.origin import Origin, SourceLine
from nbprof.model.segments import Block
from nbprof.model.state import Snapshot
from nbprof.model.trace import Trace

Place: TypeAlias = tuple[str, int]
"""A file or cell, and the number of a line."""

_STATEMENT = re.compile(r"\s*(?!#|%%)\W*\w")
_FUNCTION = re.compile(r"\s*(async\s+)?def\s")
_NAMED_IN_FACTS = ("models", "optimizers", "loaders")


def without_unshown_code(trace: Trace, in_range: Iterable[Place] | None = None) -> Trace:
    """Keep the lines that ran, their callers, and the lines that they are indented under.

    If only a range is shown, `in_range` has the lines in its table, and no others count.
    """
    if (log := trace.line_log) is None:
        return without_unshown_origins(trace)
    workers = trace.workers
    if in_range is None:
        kept = _with_callers(log, _stacks_that_ran(trace, log))
    else:
        places = set(in_range)
        is_listed = np.array([(line.file, line.line) in places for line in log.lines], bool)
        kept = _with_callers(log, is_listed[log.stacks.line])
        workers = tuple(replace(worker, lines=()) for worker in workers)
    numbers: dict[str, set[int]] = {}
    for line in (*kept, *(each.line for worker in workers for each in worker.lines)):
        numbers.setdefault(line.file, set()).add(line.line)
    lines = tuple(line if line in kept else replace(line, source="") for line in log.lines)
    cells = {
        name: _shown_part(text, numbers[name])
        for name, text in log.cells.items()
        if name in numbers
    }
    log = replace(log, lines=lines, cells=cells)
    breaks = (each for each in trace.compiled.breaks if each.line in numbers.get(each.file, ()))
    compiled = replace(trace.compiled, breaks=tuple(breaks))
    return without_unshown_origins(replace(trace, line_log=log, workers=workers, compiled=compiled))


def without_unshown_origins(trace: Trace) -> Trace:
    """Drop the code that initialised CUDA or made a context, unless it is a line that ran here.

    It is often a whole cell from the top of the notebook, and a report gives only its number.
    """
    if trace.devices.state_before is None and trace.devices.state_after is None:
        return trace
    log = trace.line_log
    ran = _with_callers(log, _stacks_that_ran(trace, log)) if log else ()
    places = {(line.file, line.line) for line in ran if line.source}

    def origin(of: Origin | None) -> Origin | None:
        return of if of is None or (of.file, of.line) in places else replace(of, source="")

    def state(of: Snapshot | None) -> Snapshot | None:
        if of is None:
            return None
        devices = (replace(d, context_created_by=origin(d.context_created_by)) for d in of.devices)
        return replace(of, initialised_by=origin(of.initialised_by), devices=tuple(devices))

    return trace.with_devices(
        state_before=state(trace.devices.state_before),
        state_after=state(trace.devices.state_after),
    )


def without_unshown_facts(trace: Trace, quoted: Iterable[Statement]) -> Trace:
    """Keep only the statements that a fix quotes, and the variables that shown code names."""
    statements, facts = tuple(dict.fromkeys(quoted)), trace.facts
    lines = trace.line_log.lines if trace.line_log else ()
    texts = (*(each.text for each in statements), *(each.source for each in lines), *trace.strings)
    words = set(re.findall(r"\w+", " ".join(texts))) if facts != Facts() else set()

    def named(of: Any) -> Any:
        return of if of is None or of.variable in words else replace(of, variable=None)

    library = facts.library and replace(facts.library, arguments=named(facts.library.arguments))
    lists = {name: tuple(map(named, getattr(facts, name))) for name in _NAMED_IN_FACTS}
    facts = replace(facts, **lists, library=named(library), statements=statements)  # type: ignore[arg-type]
    facts = replace(facts, keras=named(facts.keras), keras_validation=named(facts.keras_validation))
    return replace(trace, facts=facts)


def without_unshown_holders(trace: Trace, shown: Container[str]) -> Trace:
    """Number the other holders of blocks, since a name such as `cache['key']` quotes data.

    A snapshot's holders are only the places of lines, and stay.
    """
    if trace.is_memory_snapshot:
        return trace
    numbers: dict[str, int] = {}

    def block(of: Block) -> Block:
        if not of.holder or of.holder in shown:
            return of
        return replace(of, holder=f"holder {numbers.setdefault(of.holder, len(numbers) + 1)}")

    segments = (
        replace(each, blocks=tuple(map(block, each.blocks))) for each in trace.memory.segments
    )
    return trace.with_memory(segments=tuple(segments))


def _stacks_that_ran(trace: Trace, log: LineLog) -> Mask:
    """One that ran only in the steps that `--skip` left out does not count."""
    has_run: Mask = (log.stacks.folded_ns > 0) | (log.stacks.folded_hits > 0)
    has_run[log.runs.stack] = True
    compiled = (stack for each in trace.compiled.placements for stack in (each.stack, *each.fused))
    has_run[[stack for stack in compiled if stack != NONE]] = True
    return has_run


def _with_callers(log: LineLog, chosen: Mask) -> set[SourceLine]:
    parents, stacks = log.stacks.parent.tolist(), {NONE}
    for stack in np.flatnonzero(chosen).tolist():
        while stack not in stacks:
            stacks.add(stack)
            stack = parents[stack]
    return {log.lines[log.stacks.line[stack]] for stack in stacks - {NONE}}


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
