"""What the code that failed does with the user's names, judging by its source."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from traceback import walk_tb

from nbprof.capture.backends.pytorch.out_of_memory import errors_behind
from nbprof.capture.python.sources import Sources
from nbprof.errors import warnings_ignored

_ADDING_METHODS = ("append", "appendleft", "extend", "insert", "add", "update", "setdefault")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass
class FailedCode:
    """Names of variables and attributes, with no dots or subscripts: see `last_name`."""

    used: set[str] = field(default_factory=set)
    """Mentioned anywhere in the cell, or by the functions that were running."""
    filled: set[str] = field(default_factory=set)
    """Added to, as by `losses.append(loss)` or `total += loss`."""
    built: set[str] = field(default_factory=set)
    """Assigned before the failure, and so assigned again by the next run."""
    replaced: set[str] = field(default_factory=set)
    """As `model` is by `model = build()`, which holds the old one until the new one is built."""


def read_failed_code(error: BaseException | None) -> FailedCode:
    code, sources = FailedCode(), Sources()
    places = {
        (frame.f_code, line)
        for each in errors_behind(error)
        for frame, line in walk_tb(each.__traceback__)
        if sources.is_user_code(frame.f_code)
    }
    for function, line in places:
        text = "".join(linecache.getlines(function.co_filename))
        tree = _parsed(text)
        code.filled.update(map(last_name, filter(None, map(_added_to, ast.walk(tree)))))
        code.used.update(function.co_names)
        if function.co_name == "<module>":
            code.used.update(re.findall(r"\w+", text))
            _note_assignments(code, tree, line)
    code.built -= code.filled | code.replaced
    code.used -= code.replaced
    return code


def last_name(expression: str | ast.expr) -> str:
    """Give "losses" for `model.losses["train"]`, however the code reaches the model."""
    if isinstance(expression, str):
        return re.split(r"\W", re.sub(r"\[.*?\]", "", expression))[-1]
    while isinstance(expression, ast.Subscript):
        expression = expression.value
    return getattr(expression, "attr", "") or getattr(expression, "id", "")


def _parsed(text: str) -> ast.Module:
    try:
        with warnings_ignored():
            return ast.parse(text)
    except (SyntaxError, ValueError):  # The file has been edited since it ran.
        return ast.Module([], [])


def _added_to(node: ast.AST) -> ast.expr | None:
    match node:
        case ast.Call(func=ast.Attribute(value=target, attr=method)) if method in _ADDING_METHODS:
            return target
        case ast.AugAssign(target=target):
            return target
        case ast.Assign(targets=[ast.Subscript(slice=key) as target]):
            return None if isinstance(key, ast.Constant) else target
        case ast.Assign(targets=[target], value=ast.BinOp(left=left, op=ast.Add(), right=right)):
            return target if ast.unparse(target) in map(ast.unparse, (left, right)) else None
    return None


def _note_assignments(code: FailedCode, cell: ast.Module, failed_line: int) -> None:
    for statement in _statements(cell.body):
        if statement.lineno > failed_line or isinstance(statement, _DEFINITIONS):
            continue
        names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        written = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        if failed_line > (statement.end_lineno or 0) or isinstance(statement, ast.For | ast.While):
            code.built |= written
        else:
            code.replaced |= written - {n.id for n in names if isinstance(n.ctx, ast.Load)}


def _statements(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield the statements that run once at most. A loop counts as one."""
    for statement in body:
        if isinstance(statement, ast.With | ast.Try | ast.If):
            yield from _statements([*statement.body, *getattr(statement, "orelse", ())])
        else:
            yield statement
