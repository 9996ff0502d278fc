"""Putting a function of the user's under `jax.jit` or `tf.function`, where that is plainly safe.

A compiled function's Python runs only once, so its side effects stop and its globals are frozen.
Often that raises no error. So whatever is not known to be harmless gets advice, but no code.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nbprof.analysis.findings.fixes.edits import Change, Parsed
from nbprof.analysis.findings.fixes.user_code import UserCode
from nbprof.model.origin import SourceLine

_LIBRARIES = frozenset(("jax", "jnp", "lax", "optax", "nn", "nnx", "tf", "keras"))
_BUILTINS = frozenset(("abs", "dict", "enumerate", "len", "list", "range", "sum", "tuple", "zip"))
_NEEDS_VALUES = re.compile(r"^(float|int|bool|print|next|min|max)$|\.(item|numpy|tolist)$")
_UPDATES_VARIABLES = re.compile(r"\.(apply(_gradients)?|assign(_add|_sub)?|update(_state)?)$")
_BRANCHES_OR_ESCAPES = (
    ast.If,
    ast.IfExp,
    ast.While,
    ast.Assert,
    ast.Global,
    ast.Nonlocal,
    ast.Yield,
)
_FLAX = "nnx.jit"


def under_a_compiler(
    code: UserCode, decorator: str, inside: Sequence[SourceLine], loop: Iterable[SourceLine]
) -> Change:
    """`inside` has the lines that a call ran, beginning with one of the function's own."""
    parts = [parse(line) for line in inside for parse in (code.at, code.header_of_function)]
    nodes, function = _nodes_of(parts), inside[0].function
    if decorator == "jax.jit" and "nnx" in _names(nodes):
        decorator = _FLAX
    arguments = {each.arg for each in nodes if isinstance(each, ast.arg)}
    functions = {each.function.rpartition(".")[2] for each in inside}
    body = _Body(decorator, arguments, arguments | _names(nodes, ast.Store), functions)
    elsewhere = (each for each in code.lines if each.function != "<module>")
    around = _nodes_of(code.at(each) for each in (*loop, *elsewhere) if each not in inside)
    from_outside = _names(nodes) - body.locals - _LIBRARIES - _BUILTINS - functions
    calls = (each for each in around if isinstance(each, ast.Call))
    own_calls = [each for each in calls if ast.unparse(each.func) == function]
    given = [a for each in own_calls for a in (*each.args, *(k.value for k in each.keywords))]
    is_safe = (
        all(each.node for each in parts)
        and from_outside.isdisjoint(_names(set(around) - set(given)))
        and all(map(body.only_computes, nodes))
        and not _may_index_by_a_mask(nodes)
        and not any(isinstance(each, ast.Constant) for each in given)  # It may be a shape.
        and _names(given).isdisjoint(functions | _counters(around))
    )
    if is_safe and (fix := code.decorated(inside[0], decorator)):
        return Change(f"put `{function}` under `@{decorator}`", fix)
    return Change(f"move what `{function}` computes into a function under `@{decorator}`")


@dataclass(frozen=True)
class _Body:
    """The names in the function, and in those of the user's `functions` that it called."""

    decorator: str
    arguments: set[str]
    locals: set[str]
    functions: set[str]

    def only_computes(self, node: ast.AST) -> bool:
        match node:
            case ast.Expr(ast.Call(callee)):  # It is called for its effect.
                name = ast.unparse(callee)
                if self.decorator == _FLAX:
                    return name.endswith(".update") and name.partition(".")[0] in self.arguments
                return self.decorator == "tf.function" and bool(_UPDATES_VARIABLES.search(name))
            case ast.Call(ast.Name("range"), bounds):
                return self.arguments.isdisjoint(_names(bounds))
            case ast.Call():
                return self._is_traced(node)
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                return False
        return not isinstance(node, _BRANCHES_OR_ESCAPES)

    def _is_traced(self, call: ast.Call) -> bool:
        """Tell a computation from a call, such as `rng.normal()`, whose result would be frozen."""
        name = ast.unparse(call.func)
        root = re.split(r"\W", name)[0]
        if _NEEDS_VALUES.search(name):
            return False
        if not root or root in self.locals | self.functions | _LIBRARIES | _BUILTINS:
            return True
        is_a_model = name == root and self.locals & _names(call.args)
        return bool(is_a_model or _UPDATES_VARIABLES.search(name))


def _may_index_by_a_mask(nodes: Sequence[ast.AST]) -> bool:
    """A compiler must know each result's shape."""
    indices = (each.slice for each in nodes if isinstance(each, ast.Subscript))
    has_a_mask = any(isinstance(each, ast.Compare) for each in nodes)
    return has_a_mask and any(_names(ast.walk(each)) for each in indices)


def _counters(nodes: Sequence[ast.AST]) -> set[str]:
    """Each new value of a Python number would retrace a `tf.function`."""
    counters = []
    for node in nodes:
        match node:
            case ast.For(counter, ast.Call(ast.Name("range"))):
                counters.append(counter)
            case ast.For(ast.Tuple([counter, *_]), ast.Call(ast.Name("enumerate"))):
                counters.append(counter)
    return _names(counters)


def _nodes_of(parts: Iterable[Parsed]) -> list[ast.AST]:
    return [node for part in parts if part.node for each in part.body for node in ast.walk(each)]


def _names(nodes: Iterable[ast.AST], use: type[ast.expr_context] = ast.expr_context) -> set[str]:
    return {each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, use)}
