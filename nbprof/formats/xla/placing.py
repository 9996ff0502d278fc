"""Giving XLA's operations the lines and the named scopes of their instructions."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import TypeAlias

import numpy as np
from packaging.version import Version

from nbprof.formats.building.alignment import aligned
from nbprof.formats.xla.hlo import Frame, HloModule, Instruction
from nbprof.formats.xla.paths import is_backward, with_path
from nbprof.model.columns import NONE, Ints
from nbprof.model.compiled import CompiledCall, common_start
from nbprof.model.events import Kind
from nbprof.model.origin import SourceLine
from nbprof.model.trace import Trace

LineFinder: TypeAlias = Callable[[Frame, bool], SourceLine | None]
"""Gives a frame's line if it is the user's. It is told whether the frame may be stale."""

_FIRST_WITH_CALL_SITES = (0, 10)
"""Before, a nested jitted function such as `jnp.sort` has the stack of its first call anywhere."""
_JITTED = re.compile(r"jit\(([^()]*)\)")
_NUMBERING = re.compile(r"[._]\d+")
"""Fusions that are alike share the kernel of one of them."""


def with_compiled_calls(
    trace: Trace, modules: Sequence[HloModule], line_of: LineFinder, jax_version: str
) -> Trace:
    has_call_sites = Version(jax_version or "0").release >= _FIRST_WITH_CALL_SITES
    events, details = trace.events, list(trace.details)
    place, detail = np.full(len(events), NONE, np.int32), events.details.copy()
    calls = {CompiledCall(): 0}

    @cache
    def with_scopes(index: int, path: str) -> int:
        details.append(with_path(details[index], path) if path else details[index])
        return len(details) - 1

    for (function, program), rows in _rows_by_program(trace).items():
        named = [each for each in modules if each.function == function]
        # A program from the persistent cache has another id, and all of its name must agree.
        exact = [each for each in named if each.id == program]
        programs = [_Program(each, line_of, not exact, has_call_sites) for each in exact or named]
        if not programs:
            continue
        if has_lines := any(each.has_lines for each in programs):
            place[rows] = 0
        by_row = [dict(each.instructions_of(trace, rows)) for each in programs]
        for row, instruction in by_row[0].items():
            found = {each.call_of(own.get(row)) for each, own in zip(programs, by_row, strict=True)}
            if len(found) == 1:
                place[row] = calls.setdefault(found.pop(), len(calls)) if has_lines else NONE
                detail[row] = with_scopes(int(detail[row]), programs[0].origin_of(instruction).path)
    events = replace(events, place=place, details=detail)
    compiled = replace(trace.compiled, calls=tuple(calls) if (place != NONE).any() else ())
    return replace(trace, events=events, details=tuple(details), compiled=compiled)


def _rows_by_program(trace: Trace) -> dict[tuple[str, int | None], Ints]:
    indices = defaultdict(list)
    for index, each in enumerate(trace.details):
        if each.function and each.hlo_op:
            indices[each.function, each.program_id].append(index)
    is_work = trace.events.is_a(Kind.OPERATOR) | trace.events.on_device
    return {
        program: np.flatnonzero(is_work & np.isin(trace.events.details, own))
        for program, own in indices.items()
    }


class _Program:
    def __init__(
        self, module: HloModule, line_of: LineFinder, may_be_stale: bool, has_call_sites: bool
    ) -> None:
        self._module, self._has_call_sites = module, has_call_sites
        self._line_of = cache(lambda frame: line_of(frame, may_be_stale))
        self._lines: dict[tuple[int, str | None], tuple[SourceLine, ...]] = {}
        self._calls: dict[Instruction | None, CompiledCall] = {None: CompiledCall()}

    @property
    def has_lines(self) -> bool:
        """An operation that is run by itself is a program too, and has none."""
        return any(map(self._lines_of, self._module.instructions.values()))

    def instructions_of(self, trace: Trace, rows: Ints) -> Iterator[tuple[int, Instruction]]:
        """In a command buffer, an event does not name its instruction, and only the order tells."""
        events, known = trace.events, self._module.instructions
        rows = rows[np.argsort(events.start_ns[rows], kind="stable")]
        named = [known.get(trace.details[i].hlo_op or "") for i in events.details[rows].tolist()]
        own = [each if each and each.opcode != "call" else None for each in named]
        yield from ((row, each) for row, each in zip(rows.tolist(), own, strict=True) if each)
        buffered = rows[np.array([not each for each in own], bool) & events.is_a(Kind.KERNEL)[rows]]
        if len(buffered) and (schedule := self._module.schedule()):
            # Those that ran outside a buffer have named themselves.
            outside = set(own)
            launching = [
                i for i in schedule if i.opcode in ("fusion", "custom-call") and i not in outside
            ]
            yield from _by_order(trace, buffered, launching)

    def origin_of(self, instruction: Instruction) -> Instruction:
        """A fusion that has no line of its own has that of the last thing that it computes."""
        parts = [instruction, *reversed(self._module.body_of(instruction))]
        placed, named = filter(self._lines_of, parts), (each for each in parts if each.path)
        return next(placed, None) or next(named, instruction)

    def call_of(self, instruction: Instruction | None) -> CompiledCall:
        if instruction and instruction not in self._calls:
            lines = self._lines_of(origin := self.origin_of(instruction))
            body = (
                each for each in self._module.body_of(instruction) if not is_backward(each.path)
            )
            others = (each for each in map(self._lines_of, body) if each and lines)
            fused = tuple(dict.fromkeys(each for each in others if each[-1] != lines[-1]))
            self._calls[instruction] = CompiledCall(lines, (), fused, is_backward(origin.path))
        return self._calls[instruction]

    def _lines_of(self, instruction: Instruction) -> tuple[SourceLine, ...]:
        """Leave out the frames around the jitted function, which are those of its first call."""
        jitted = [] if self._has_call_sites else _JITTED.findall(instruction.path)
        nested = next((each for each in jitted[:0:-1] if each != "main"), None)
        if (key := (instruction.frame, nested)) not in self._lines:
            stack = self._module.stack_of(instruction)
            name = (nested or self._module.function).strip("<>_")
            names = [each.name for each in stack]
            if name in names:
                lines = [*filter(None, map(self._line_of, stack[names.index(name) :]))]
            else:
                inside = [] if nested else stack[self._shared_depth :]
                lines = [*filter(None, map(self._line_of, inside))][-1:]
            self._lines[key] = tuple(lines)
        return self._lines[key]

    @cached_property
    def _shared_depth(self) -> int:
        examples = {each.frame: each for each in self._module.instructions.values() if each.frame}
        return len(common_start(map(self._module.stack_of, examples.values())))


def _by_order(
    trace: Trace, kernels: Ints, launching: Sequence[Instruction]
) -> Iterator[tuple[int, Instruction]]:
    """A run of the program launches one graph or more. Each must complete the schedule exactly."""
    expected = [_NUMBERING.sub("", i.name) if i.opcode == "fusion" else None for i in launching]
    events, names = trace.events, {each for each in expected if each}
    stems = [_NUMBERING.sub("", trace.strings[each]) for each in events.name[kernels].tolist()]
    ends = np.flatnonzero(np.diff(events.correlation[kernels], append=NONE)) + 1
    start = 0
    for end in ends.tolist():
        if sum(each in names for each in stems[start:end]) < len(expected) - expected.count(None):
            continue
        owners = zip(
            kernels[start:end].tolist(), aligned(expected, stems[start:end]) or (), strict=False
        )
        yield from ((row, launching[owner]) for row, owner in owners if owner is not None)
        start = end
