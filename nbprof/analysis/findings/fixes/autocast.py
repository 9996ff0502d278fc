"""Putting a hand-written loop under `torch.autocast`."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from nbprof.analysis.findings.fixes.edits import Fix, Parsed
from nbprof.model.origin import SourceLine

if TYPE_CHECKING:
    from nbprof.analysis.findings.program import Program

_SCALER = "grad_scaler"
"""Not `scaler`, which is often scikit-learn's."""


def type_for(program: Program) -> str:
    """bfloat16 spares training a scaler. Inference needs none, and float16 keeps more digits."""
    is_by_hand = program.library not in ("Transformers", "Lightning")
    has_a_use = program.card.has_tf32 and (program.trains or not is_by_hand)
    return "bfloat16" if program.device == "cpu" or has_a_use else "float16"


def in_words(program: Program) -> str:
    dtype = type_for(program)
    if not program.trains:
        return f"run the model under {dtype} `torch.autocast`"
    scaler = ", with a `GradScaler`" * (dtype == "float16")
    return f"run the forward pass under {dtype} `torch.autocast`{scaler}"


def around(program: Program, lines: Iterable[SourceLine], gives_tensors: bool = False) -> Fix:
    """Wrap these lines' statements. Models that give tensors have them made float32 again."""
    header = f'with torch.autocast("{program.device}", torch.{type_for(program)}):'
    fixes = []
    for statement in map(program.code.at, lines):
        calls = _calls_of_models(program, statement) if gives_tensors else []
        converted = Parsed(statement.statement, statement.with_suffix(calls, ".float()"))
        fixes.append((converted if calls else statement).within(header))
    return program.code.importing(tuple(dict.fromkeys(sum(fixes, ())))) if all(fixes) else ()


def with_a_scaler(program: Program, updates: Sequence[SourceLine]) -> Fix:
    """Scale the loss, if the loop has one plain call of `backward` and one of `step`."""
    code = program.code
    ran = list({each.statement: each for each in map(code.at, code.lines)}.values())
    backward = _only_call([each for each in ran if each.calls("backward")], "backward")
    update = _only_call(list(map(code.at, updates)), "step")
    if not (backward and update):
        return ()
    (at_backward, loss), (at_update, optimizer) = backward, update
    fix = code.at_the_start(f"{_SCALER} = torch.amp.GradScaler()")
    fix += at_backward.replaced_by(f"{_SCALER}.scale({loss}).backward()")
    for each in ran:
        if each.statement and (each.calls("clip_grad_norm_") or each.calls("clip_grad_value_")):
            fix += each.replaced_by(f"{_SCALER}.unscale_({optimizer})\n{each.text}")
    fix += at_update.replaced_by(f"{_SCALER}.step({optimizer})\n{_SCALER}.update()")
    return fix


def _only_call(statements: Sequence[Parsed], method: str) -> tuple[Parsed, str] | None:
    """If there is one statement, and it is only `owner.method()`, give it and the owner."""
    match [each.body for each in statements if each.node]:
        case [[ast.Expr(ast.Call(ast.Attribute(owner, name), [], []))]] if name == method:
            return statements[0], statements[0].source_of(owner)
    return None


def _calls_of_models(program: Program, statement: Parsed) -> list[ast.Call]:
    """Find them by the models' variables, or as the statement's only call."""
    names = (each.variable for each in program.facts.models if each.variable)
    named = [call for name in names for call in statement.calls(name)]
    nodes = ast.walk(statement.node) if statement.node else ()
    calls = [each for each in nodes if isinstance(each, ast.Call)]
    return named or (calls if len(calls) == 1 else [])
