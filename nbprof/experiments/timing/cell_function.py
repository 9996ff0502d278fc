"""Making a cell's code a function, so that what it assigns is its own, and new in each call."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any

from nbprof.experiments.queues import jax_arrays_in

_RESULT, _LOCALS = "__result__", "__locals__"


def as_function(
    module: ast.Module,
    filename: str,
    global_scope: dict[str, Any],
    variables: Mapping[str, Any],
    swept: Sequence[str],
) -> Callable[..., Any]:
    """The function takes the `swept` names, and returns the code's result and its variables.

    `variables` are those of the scope that the code is in.
    """
    jax, result = sys.modules.get("jax"), _result_of(module.body)
    if jax:
        _KeepingValues().visit(module)
    returned = ast.parse(f"{result}, {_LOCALS}()", mode="eval").body
    body = [*module.body, ast.copy_location(ast.Return(returned), module.body[-1])]

    def compiled(parameters: Sequence[str]) -> CodeType:
        tree = ast.parse(f"def timed_code({', '.join([_LOCALS, *parameters])}): pass")
        assert isinstance(tree.body[0], ast.FunctionDef)
        tree.body[0].body = body
        code = compile(ast.fix_missing_locations(tree), filename, "exec")
        return next(each for each in code.co_consts if isinstance(each, CodeType))

    # A name that the code assigns starts each call with the user's value, as `x = x + 1` needs.
    code = compiled(())
    assigned = own = {*code.co_varnames, *code.co_cellvars}
    if variables is not global_scope:
        own = own | {n.id for n in ast.walk(module) if isinstance(n, ast.Name)} & {*variables}
    scope = {**global_scope, **variables}
    given = {name: scope[name] for name in sorted(own & scope.keys() - set(swept))}
    defaults = locals, *given.values(), *[None] * len(swept)
    function = FunctionType(compiled([*given, *swept]), global_scope, argdefs=defaults)
    arrays = {n: v for n, v in given.items() if jax and n in assigned and jax_arrays_in(jax, v)}
    return _on_copies(jax, function, arrays) if arrays else function


def _result_of(body: list[ast.stmt], is_in_loop: bool = False) -> str:
    """Name what the code ends by computing. A last expression is given a name."""
    match last := body[-1]:
        case ast.Expr(value) if not is_in_loop:
            body[-1] = _assignment(_RESULT, value)
            return _RESULT
        case ast.Assign([target, *_]) | ast.AugAssign(target):
            while isinstance(target, ast.Subscript) and is_in_loop:
                target = target.value
            return target.id if isinstance(target, ast.Name) else "None"
        case ast.With() | ast.For():
            return _result_of(last.body, is_in_loop or isinstance(last, ast.For))
    return "None"


def _assignment(name: str, value: ast.expr) -> ast.stmt:
    return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), value)


class _KeepingValues(ast.NodeTransformer):
    """Gives the value of each call a name, because JAX's work can only be awaited by its result."""

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        is_call = isinstance(node.value, ast.Call | ast.BinOp)
        return _assignment(f"__line_{node.lineno}__", node.value) if is_call else node


def _on_copies(
    jax: Any, function: Callable[..., Any], originals: Mapping[str, Any]
) -> Callable[..., Any]:
    """Keep `p = step(p)` from deleting the user's `p`. A call passes on what it donates."""
    state: dict[str, Any] = {}
    donated: list[str] = []

    def copied(leaf: Any) -> Any:
        return leaf.copy() if isinstance(leaf, jax.Array) else leaf

    def call(**swept: Any) -> Any:
        is_first = not state
        if is_first:
            state.update(jax.tree_util.tree_map(copied, dict(originals)))
        returned = function(**state, **swept)
        if is_first:
            for name, value in state.items():
                donated.extend([name] * any(a.is_deleted() for a in jax_arrays_in(jax, value)))
        state.update({name: returned[1][name] for name in donated})
        return returned

    return call
