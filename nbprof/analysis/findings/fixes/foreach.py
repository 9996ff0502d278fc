"""Rewriting a loop that updates tensors one at a time as calls of the `_foreach_` operators."""

from __future__ import annotations

import ast

from nbprof.analysis.findings.fixes.edits import Fix, Parsed

_IN_PLACE = {"add_", "sub_", "mul_", "div_", "lerp_", "copy_", "addcmul_", "addcdiv_", "zero_"}
_OPERATORS = {ast.Add: "add_", ast.Sub: "sub_", ast.Mult: "mul_", ast.Div: "div_"}

_Update = tuple[str, ast.expr, list[ast.expr], dict[str, ast.expr]]
"""A method, its tensor, its arguments and its keywords."""


def as_foreach(loop: Parsed) -> Fix:
    """Handle a body of in-place methods, augmented assignments and moving averages."""
    node = loop.node
    if not isinstance(node, ast.For) or node.orelse or loop.is_header:
        return ()
    variables = _names_in(node.target)
    try:
        updates = [update for statement in node.body for update in _updates(statement, variables)]
        calls = [_call(update, node, loop, variables) for update in updates]
    except ValueError:
        return ()
    return loop.replaced_by("\n    ".join(["with torch.no_grad():", *calls]))


def _updates(statement: ast.stmt, variables: set[str]) -> list[_Update]:
    match statement:
        case ast.AugAssign(target, ast.Add() | ast.Sub() as op, ast.BinOp(a, ast.Mult(), b)):
            scale, tensor = (b, a) if _names_in(a) & variables else (a, b)
            return [(_OPERATORS[type(op)], target, [tensor], {"alpha": scale})]
        case ast.AugAssign(target, op, value) if type(op) in _OPERATORS:
            return [(_OPERATORS[type(op)], target, [value], {})]
        case ast.Expr(value):
            return _chain(value)
    raise ValueError


def _chain(call: ast.expr) -> list[_Update]:
    """Split `a.mul_(x).add_(y)` into its steps."""
    match call:
        case ast.Call(ast.Attribute(tensor, "copy_"), [ast.BinOp(left, ast.Add(), right)], []):
            return [_as_lerp(tensor, left, right)]
        case ast.Call(ast.Attribute(owner, method), arguments, keywords) if method in _IN_PLACE:
            earlier = _chain(owner) if isinstance(owner, ast.Call) else []
            named = {each.arg or "": each.value for each in keywords}
            return [*earlier, (method, earlier[0][1] if earlier else owner, arguments, named)]
    raise ValueError


def _as_lerp(tensor: ast.expr, *terms: ast.expr) -> _Update:
    """Recognise `w * other + (1 - w) * tensor`, in any order."""
    products = [t for t in terms if isinstance(t, ast.BinOp) and isinstance(t.op, ast.Mult)]
    pairs = [[(p.left, p.right), (p.right, p.left)] for p in products]
    for own, others in (pairs, pairs[::-1]) if len(pairs) == 2 else ():
        for (kept, same), (weight, other) in ((a, b) for a in own for b in others):
            if _text(same) == _text(tensor) and _add_up_to_one(kept, weight):
                return "lerp_", tensor, [other, weight], {}
    raise ValueError


def _add_up_to_one(first: ast.expr, second: ast.expr) -> bool:
    a, b = _text(first), _text(second)
    if isinstance(first, ast.Constant) and isinstance(second, ast.Constant):
        return abs(float(a) + float(b) - 1) < 1e-12
    return a in (f"1 - {b}", f"1.0 - {b}") or b in (f"1 - {a}", f"1.0 - {a}")


def _call(update: _Update, node: ast.For, loop: Parsed, variables: set[str]) -> str:
    method, tensor, arguments, keywords = update

    def listed(value: ast.expr) -> str:
        if not _names_in(value) & variables:
            return ast.unparse(value)
        if not all(
            isinstance(n, ast.Name | ast.Attribute | ast.expr_context) for n in ast.walk(value)
        ):
            raise ValueError  # It would be computed one tensor at a time again.
        source = _source_of(_text(value), node)
        if source:
            return f"list({loop.source_of(source)})"
        return (
            f"[{_text(value)} for {ast.unparse(node.target).strip('()')} in "
            f"{loop.source_of(node.iter)}]"
        )

    if not _names_in(tensor) & variables or any(
        _names_in(v) & variables for v in keywords.values()
    ):
        raise ValueError
    parts = [*map(listed, [tensor, *arguments]), *(f"{k}={listed(v)}" for k, v in keywords.items())]
    return f"torch._foreach_{method}({', '.join(parts)})"


def _source_of(name: str, loop: ast.For) -> ast.expr | None:
    """Find what a variable of the loop runs through."""
    match loop.target, loop.iter:
        case ast.Name(own), source if own == name:
            return source
        case ast.Tuple(targets), ast.Call(ast.Name("zip"), sources) if len(targets) == len(sources):
            return dict(zip(map(ast.unparse, targets), sources, strict=True)).get(name)
    return None


def _text(value: ast.expr) -> str:
    """Under `no_grad`, `.data` changes nothing."""
    return ast.unparse(value).removesuffix(".data")


def _names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
