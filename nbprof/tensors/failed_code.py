"""What the code that failed does with the user's names, judging by its source."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from traceback import walk_tb
from typing import Any

from nbprof.errors import warnings_ignored
from nbprof.source.sources import Sources
from nbprof.tensors.out_of_memory import errors_behind
from nbprof.tensors.reach import Reach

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
    """Assigned at the failure or after it, and not read first, as in `model = build()`."""
    reached_globals: set[str] = field(default_factory=set)
    """Read by the functions that the cell can call, whether or not it got to them."""
    reached_attributes: set[str] = field(default_factory=set)


def read_failed_code(torch: Any, shell: Any, error: BaseException | None) -> FailedCode:
    code, sources = FailedCode(), Sources()
    if torch is None or error is None:
        return code
    places = {
        (frame.f_code, line): frame.f_globals
        for each in errors_behind(error)
        for frame, line in walk_tb(each.__traceback__)
        if sources.is_user_code(frame.f_code)
    }
    with closing(Reach(torch, shell)) as reach:
        for (function, line), variables in places.items():
            text = "".join(linecache.getlines(function.co_filename))
            tree = _parsed(text)
            code.filled.update(map(last_name, filter(None, map(_added_to, ast.walk(tree)))))
            code.used.update(function.co_names)
            if function.co_name == "<module>":
                code.used.update(re.findall(r"\w+", text))
                _note_assignments(code, tree, line, reach, variables)
        for variables in places.values():
            reach.follow(code.used, variables)
    code.built -= code.filled | code.replaced
    code.used -= code.replaced
    code.reached_globals, code.reached_attributes = reach.globals - code.replaced, reach.attributes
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


def _note_assignments(
    code: FailedCode, cell: ast.Module, failed_line: int, reach: Reach, variables: dict[str, Any]
) -> None:
    read = set[str]()
    for part, is_sure in _parts(cell.body, failed_line):
        is_later, is_done = part.lineno > failed_line, failed_line > (part.end_lineno or 0)
        if isinstance(part, _DEFINITIONS) and not is_later:
            continue  # What it reads counts from where the cell mentions it.
        nodes = list(ast.walk(part))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        written = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        loaded = {name.id for name in names if not isinstance(name.ctx, ast.Store)}
        reach.follow(loaded - read, variables)
        read |= loaded | {last_name(n.target) for n in nodes if isinstance(n, ast.AugAssign)}
        if not is_later and (is_done or isinstance(part, ast.For | ast.While)):
            code.built |= written
        elif is_sure and isinstance(part, ast.Assign | ast.AnnAssign) and part.value:
            code.replaced |= written - read - reach.globals - code.built


def _parts(
    nodes: Iterable[ast.AST], failed_line: int, is_sure: bool = True
) -> Iterator[tuple[ast.stmt | ast.expr, bool]]:
    """Yield what runs once at most, and whether a rerun is sure to run it. A loop counts as one."""
    for node in nodes:
        if isinstance(node, ast.With | ast.withitem):
            yield from _parts(ast.iter_child_nodes(node), failed_line, is_sure)
        elif isinstance(node, ast.Try | ast.ExceptHandler | ast.If):
            has_failed = any(s.lineno <= failed_line <= (s.end_lineno or 0) for s in node.body)
            for child in ast.iter_child_nodes(node):
                yield from _parts([child], failed_line, has_failed and child in node.body)
        elif isinstance(node, ast.stmt | ast.expr):
            has_failed = node.lineno <= failed_line <= (node.end_lineno or 0)
            yield node, is_sure or has_failed
