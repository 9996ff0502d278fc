"""How many steps a running loop would take, from its trainer or its `for` statements."""

from __future__ import annotations

import ast
import linecache
import math
import operator
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from traceback import walk_stack
from types import FrameType
from typing import Any, NamedTuple

from nbprof.capture.backends.pytorch import private
from nbprof.errors import warnings_ignored
from nbprof.model.run import RunLength
from nbprof.source.sources import Sources

_RANGES = ("range", "trange")
_WRAPPERS = ("enumerate", "tqdm")


class _Progress(NamedTuple):
    done: int
    length: int


def run_length(frame: FrameType, sources: Sources, iterator: Any, steps: int) -> RunLength | None:
    """`iterator` is that of the DataLoader that is being asked for a batch, if one is."""
    for each, _ in walk_stack(frame):
        if private.library_of(each):
            planned = private.planned_steps(each)
            return RunLength(planned, "run") if planned else None
    loops = [(each, loop) for each in sources.running(frame) for loop in _loops_around(each)]
    levels = [_of_a_range(*each) for each in loops]
    if loops and isinstance(loops[-1][1], ast.For) and not levels[-1] and iterator is not None:
        with suppress(TypeError):  # An iterable data set need have no length.
            levels[-1] = _Progress(private.batches_delivered(iterator), len(iterator))
    levels = [
        None if _may_end_early(loop) else of for (_, loop), of in zip(loops, levels, strict=True)
    ]
    done, length = 0, 1
    for level in takewhile(bool, reversed(levels)):
        assert level
        done, length = done + level.done * length, length * level.length
    is_whole = all(levels)
    if not (done and steps and (is_whole or (iterator is not None and done >= steps))):
        return None
    # Either may be one ahead of the other, and the one is a multiple of the other.
    total = length / round(done / steps) if done >= steps else length * round(steps / done)
    return RunLength(math.ceil(total), "run" if is_whole else "epoch")


def _loops_around(frame: FrameType) -> Iterator[ast.For | ast.While]:
    """List those of the frame's own function that hold its line, from the outermost."""
    try:
        with warnings_ignored():
            node: ast.AST | None = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except (SyntaxError, ValueError):
        return
    loops: list[ast.For | ast.While] = []
    while node:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            loops.clear()
        elif isinstance(node, ast.For | ast.While):
            loops.append(node)
        inside = (
            each for each in ast.walk(node) if isinstance(each, ast.stmt) and each is not node
        )
        holding = (s for s in inside if s.lineno <= frame.f_lineno <= (s.end_lineno or 0))
        node = next(holding, None)  # The walk is breadth first, so this is the outermost.
    yield from loops


def _may_end_early(loop: ast.For | ast.While) -> bool:
    return any(isinstance(node, ast.Break | ast.Return) for node in ast.walk(loop))


def _of_a_range(frame: FrameType, loop: ast.For | ast.While) -> _Progress | None:
    """Read a range whose ends are numbers, names or sums of them. Nothing is called."""
    if not isinstance(loop, ast.For):
        return None
    iterated, target = loop.iter, loop.target
    while isinstance(iterated, ast.Call) and _is_call_of(iterated, _WRAPPERS):
        iterated = iterated.args[0]
    if not (isinstance(iterated, ast.Call) and _is_call_of(iterated, _RANGES)):
        return None
    if any(isinstance(node, ast.Call) for each in iterated.args for node in ast.walk(each)):
        return None
    with suppress(Exception):  # The names may have been given other values since.
        variables = {**frame.f_globals, **frame.f_locals}
        values = range(*(eval(ast.unparse(each), variables) for each in iterated.args))
        name = ast.unparse(target.elts[-1] if isinstance(target, ast.Tuple) else target)
        return _Progress(values.index(operator.index(variables[name])), len(values))
    return None


def _is_call_of(call: ast.Call, names: tuple[str, ...]) -> bool:
    return bool(call.args) and ast.unparse(call.func).rpartition(".")[2] in names
