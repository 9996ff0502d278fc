"""Putting a function of the user's under `jax.jit` or `tf.function`, where that is plainly safe.

A compiled function's Python runs only once, so its side effects stop and its globals are frozen.
Often that raises no error.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence

from nbprof.analysis.findings.fixes.edits import Change, Parsed
from nbprof.analysis.findings.fixes.user_code import UserCode
from nbprof.model.origin import SourceLine

_NEEDS_PYTHON = re.compile(
    r"^(float|int|bool|print|next)$|^(np|numpy|random|time)\.|\.(item|numpy|tolist)$"
)
_BRANCHES_OR_ESCAPES = (
    ast.If,
    ast.IfExp,
    ast.While,
    ast.Assert,
    ast.Global,
    ast.Nonlocal,
    ast.Yield,
)
_UPDATES_VARIABLES = re.compile(r"\.(apply(_gradients)?|assign(_add|_sub)?|update_state)$")
_FLAX = "nnx.jit"


def under_a_compiler(
    code: UserCode, decorator: str, inside: Sequence[SourceLine], loop: Iterable[SourceLine]
) -> Change:
    """`inside` has the lines that a call ran, beginning with one of the function's own."""
    parts = [parse(line) for line in inside for parse in (code.at, code.header_of_function)]
    nodes = _nodes_of(parts)
    if decorator == "jax.jit" and any(getattr(each, "id", "") == "nnx" for each in nodes):
        decorator = _FLAX
    arguments = {each.arg for each in nodes if isinstance(each, ast.arg)}
    from_outside = _names(nodes, ast.Load) - _names(nodes, ast.Store) - arguments
    is_safe = (
        all(each.node for each in parts)
        and from_outside.isdisjoint(_names(_nodes_of(map(code.at, loop)), ast.Store))
        and all(_only_computes(each, decorator, arguments) for each in nodes)
    )
    function = inside[0].function
    if is_safe and (fix := code.decorated(inside[0], decorator)):
        return Change(f"put `{function}` under `@{decorator}`", fix)
    return Change(f"move what `{function}` computes into a function under `@{decorator}`")


def _only_computes(node: ast.AST, decorator: str, arguments: set[str]) -> bool:
    match node:
        case ast.Expr(ast.Call(callee)):  # It is called for its effect.
            name = ast.unparse(callee)
            if decorator == _FLAX:
                return name.endswith(".update") and name.partition(".")[0] in arguments
            return decorator == "tf.function" and bool(_UPDATES_VARIABLES.search(name))
        case ast.Call(ast.Name("range"), bounds):
            return arguments.isdisjoint(getattr(each, "id", "") for each in bounds)
        case ast.Call(callee):
            return not _NEEDS_PYTHON.search(ast.unparse(callee))
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            return False
    return not isinstance(node, _BRANCHES_OR_ESCAPES)


def _nodes_of(parts: Iterable[Parsed]) -> list[ast.AST]:
    return [node for part in parts if part.node for each in part.body for node in ast.walk(each)]


def _names(nodes: Iterable[ast.AST], use: type[ast.expr_context]) -> set[str]:
    return {each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, use)}
