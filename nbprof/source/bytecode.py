"""What a place in a function's bytecode means for its source lines."""

from __future__ import annotations

import dis
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from inspect import CO_NEWLOCALS
from itertools import groupby, pairwise
from types import CodeType

_RESUMED = re.compile(r"torch_dynamo_resume_in_(\w+)_at_\d+")
"""The name that Dynamo gives to the rest of a function after a graph break."""

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_ADDS_TO_A_COMPREHENSION = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_INSTRUCTION_BYTES = 2


class Positions:
    """Gives the line and column of any instruction, after one pass over its code."""

    def __init__(self) -> None:
        self._tables: dict[int, tuple[CodeType, list[tuple[int, int]]]] = {}
        """By id, because hashing a code object reads all of it."""

    def at(self, code: CodeType, offset: int) -> tuple[int, int]:
        if id(code) not in self._tables:
            first = code.co_firstlineno
            table = [(line or first, column or 0) for line, _, column, _ in code.co_positions()]
            self._tables[id(code)] = code, table
        return self._tables[id(code)][1][max(offset, 0) // _INSTRUCTION_BYTES]

    def line_at(self, code: CodeType, offset: int) -> int:
        return self.at(code, offset)[0]


def is_cell_body(code: CodeType) -> bool:
    """Say whether this is top-level code, which stays on its line while it awaits."""
    # Kept for Colab's IPython 7: it renames a cell's code, so the name does not tell.
    return not code.co_flags & CO_NEWLOCALS


def begins_on_its_first_line(code: CodeType) -> bool:
    """Say whether the body starts on the line of the `def` or `lambda`."""
    pairs = pairwise(dis.get_instructions(code))
    first = next(after for each, after in pairs if each.opname == "RESUME")
    return Positions().line_at(code, first.offset) == code.co_firstlineno


def offsets_that_continue(code: CodeType) -> set[int]:
    """Find where the code comes back to a line without executing it anew.

    That happens at the end of a call that spans several lines, at the exit of a `with`, and for
    each item of a comprehension.
    """
    instructions = [each for each in dis.get_instructions(code) if each.opname != "RESUME"]
    jumps = [
        (before.opname in _ADDS_TO_A_COMPREHENSION, each.argval)
        for before, each in pairwise(instructions)
        if "JUMP_BACKWARD" in each.opname and "NO_INTERRUPT" not in each.opname
    ]
    items = {target for is_comprehension, target in jumps if is_comprehension}
    loops = {target for _, target in jumps} - items
    first_of_line: dict[int | None, object] = {}
    continuing = set(items)
    for line, group in groupby(instructions, lambda each: each.positions and each.positions.lineno):
        stretch = list(group)
        # The compiler copies `finally` blocks and the test of a `while`, and those begin alike.
        opening = stretch[0].opname, stretch[0].positions
        if code.co_name in _COMPREHENSIONS and line == code.co_firstlineno:
            continuing.update(each.offset for each in stretch)
        elif first_of_line.setdefault(line, opening) != opening:
            continuing.update(each.offset for each in stretch if each.offset not in loops)
    return continuing


def is_made_by_dynamo(code: CodeType) -> bool:
    """Such code has the file and lines of the user's function, and other instructions."""
    calls = (name.startswith(("__compiled_fn_", "__resume_at_")) for name in code.co_names)
    return is_resumed(code) or any(calls)


def is_resumed(code: CodeType) -> bool:
    """Say whether this is the rest of a function, which Dynamo calls from a graph break."""
    return _RESUMED.fullmatch(code.co_name) is not None


def without_resume(function: str) -> str:
    """Give the rest of a function after a graph break the name of that function."""
    return _RESUMED.sub(r"\1", function)


class CompiledText:
    """The code objects of a text, indexed by what they do, wherever they stand."""

    def __init__(self, module: CodeType | None) -> None:
        """`module` is None for a text that does not compile."""
        self._alike = defaultdict[object, list[CodeType]](list)
        for code in sorted(_all_in(module) if module else (), key=_first_line):
            self._alike[_essence(code)].append(code)

    def lines_of(self, code: CodeType) -> dict[int, int] | None:
        """Find the same code in this text, and give the number here of each of its lines."""
        if not (same := self._alike.get(_essence(code))):
            return None
        after = bisect_left(same, code.co_firstlineno, key=_first_line)
        neighbours = same[max(after - 1, 0) : after + 1]
        nearest = min(neighbours, key=lambda each: abs(each.co_firstlineno - code.co_firstlineno))
        pairs = zip(code.co_positions(), nearest.co_positions(), strict=True)
        return {old[0]: new[0] for old, new in pairs if old[0] and new[0]}


def _first_line(code: CodeType) -> int:
    return code.co_firstlineno


def _all_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _all_in(constant)


def _essence(code: CodeType) -> object:
    constants = [
        repr(each) for each in code.co_consts if not isinstance(each, CodeType | frozenset)
    ]
    return code.co_name, code.co_code, code.co_names, code.co_varnames, tuple(constants)


def names_in(code: CodeType) -> set[str]:
    """Collect the global variables and attributes that the code mentions, in its functions too."""
    return {name for each in _all_in(code) for name in each.co_names}


def globals_in(code: CodeType) -> set[str]:
    """Collect only the global variables."""
    instructions = instructions_in(code)
    return {each.argval for each in instructions if each.opname.endswith(("_NAME", "_GLOBAL"))}


def instructions_in(code: CodeType) -> Iterator[dis.Instruction]:
    """List the code's instructions, and then those of its functions."""
    return (each for part in _all_in(code) for each in dis.get_instructions(part))
