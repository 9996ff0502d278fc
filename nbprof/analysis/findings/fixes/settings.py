"""Changing a setting where this program keeps it: on its own objects, or in its library."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from nbprof.analysis.findings.fixes.edits import Fix, Parsed
from nbprof.model.facts import LoaderFacts, Named
from nbprof.model.origin import SourceLine

if TYPE_CHECKING:
    from nbprof.analysis.findings.program import Program

_IN_A_TRAINER = {
    "batch_size": "per_device_train_batch_size",
    "num_workers": "dataloader_num_workers",
    "persistent_workers": "dataloader_persistent_workers",
    "pin_memory": "dataloader_pin_memory",
}


class Change(NamedTuple):
    words: str
    """What to do, as a clause such as "set `num_workers=2` on the DataLoader"."""
    fix: Fix = ()

    @property
    def sentence(self) -> str:
        return f"{self.words[0].upper()}{self.words[1:]}."


def of_the_loader(program: Program, line: SourceLine | None, **values: object) -> Change:
    arguments = {name: str(value) for name, value in values.items()}
    if program.library == "Transformers":
        return of_the_library(program, line, {_IN_A_TRAINER[k]: v for k, v in arguments.items()})
    if program.library == "pipeline":
        arguments = {k: v for k, v in arguments.items() if k in ("batch_size", "num_workers")}
        here, pipeline = program.code.at(line), program.facts.library
        calls = here.calls(pipeline.variable) if pipeline and pipeline.variable else []
        return Change(
            f"call the pipeline with {_listed(arguments)}", here.with_arguments(calls, arguments)
        )
    loader = main_loader(program, line)
    fix = _with(program.code.maker_of(loader, line), loader, arguments, ("dataset", "batch_size"))
    return Change(f"give the DataLoader {_listed(arguments)}", fix)


def main_loader(program: Program, line: SourceLine | None) -> LoaderFacts | None:
    """Choose the loader that the line names, or else the only one."""
    loaders, words = program.facts.loaders, program.code.at(line).names
    named = [each for each in loaders if each.variable in words]
    is_one = len({(each.class_name, each.variable) for each in loaders}) == 1
    if program.library == "Lightning":  # Its first is that of the sanity check, if there is one.
        named = [each for each in named if "train" in (each.variable or "")] or named
    return named[0] if len(named) == 1 else loaders[-1] if is_one else None


def of_the_library(
    program: Program, line: SourceLine | None, arguments: Mapping[str, str | None]
) -> Change:
    """Set arguments of Transformers' TrainingArguments, Lightning's Trainer or `pipeline()`."""
    owner, callee = program.facts.library, "pipeline" if program.library == "pipeline" else ""
    made = owner.arguments if owner and program.library == "Transformers" else owner
    name = callee or (made.class_name if made else "TrainingArguments")
    name = "Trainer" if program.library == "Lightning" and not made else name
    maker = program.code.maker_of(made, line, callee)
    fix = maker.with_arguments(maker.calls(name)[:1], arguments)
    return Change(f"pass {_listed(arguments)} to `{name}`", fix)


def faster_optimizer(program: Program, line: SourceLine | None) -> Change | None:
    """Return None if this optimizer has no faster form."""
    takes, facts = program.optimizer_takes, program.optimizer_facts
    if not takes:
        return None
    is_the_trainers = program.library == "Transformers" and not (facts and facts.variable)
    if is_the_trainers and program.optimizer == "AdamW":
        return of_the_library(program, line, {"optim": '"adamw_torch_fused"'})
    arguments: dict[str, str | None] = {"foreach": None, takes[0]: "True"}
    fix = _with(program.code.maker_of(facts, line), facts, arguments)
    afresh = ", which starts its state afresh" if fix else ""
    return Change(f"make the {program.optimizer} with {_listed(arguments)}{afresh}", fix)


def mixed_precision(
    program: Program, line: SourceLine | None, also: Mapping[str, str | None] | None = None
) -> Change:
    """`line` is the one that runs all of the model, if one does. `also` is for the library."""
    has_bfloat16 = program.card.has_tf32
    if program.library == "Transformers":
        return of_the_library(
            program, line, {"bf16" if has_bfloat16 else "fp16": "True", **(also or {})}
        )
    if program.library == "Lightning":
        precision = '"bf16-mixed"' if has_bfloat16 else '"16-mixed"'
        return of_the_library(program, line, {"precision": precision})
    if program.library == "pipeline":
        pipeline = program.facts.library
        code = f"{pipeline.variable}.model.half()" if pipeline and pipeline.variable else None
        fix = program.code.before_the_loop(line, code) if code else ()
        return Change("convert the pipeline's model to float16, which cannot be undone", fix)
    if not program.trains:
        fix = program.code.at(line).within('with torch.autocast("cuda", torch.float16):')
        return Change("run the model under float16 `torch.autocast`", program.code.importing(fix))
    if has_bfloat16:
        return Change("run the forward pass and the loss under bfloat16 `torch.autocast`")
    return Change("run the forward pass under float16 `torch.autocast`, with a `GradScaler`")


def compiled(program: Program, line: SourceLine | None, mode: str | None = None) -> Change:
    if program.library == "Transformers":
        arguments = {"torch_compile": "True", "torch_compile_mode": mode and f'"{mode}"'}
        return of_the_library(program, line, arguments)
    arguments_text, model = f'mode="{mode}"' if mode else "", program.main_model
    words = f"use `torch.compile({arguments_text})`" if mode else "use `torch.compile`"
    if not (model and model.variable) or program.library or program.generates:
        return Change(words)
    code = f"{model.variable}.compile({arguments_text})"
    return Change(words, program.code.before_the_loop(program.line_of_the_model, code))


def _with(
    maker: Parsed,
    made: Named | None,
    arguments: Mapping[str, str | None],
    positions: tuple[str, ...] = (),
) -> Fix:
    calls = maker.calls(made.class_name) if made else []
    return maker.with_arguments(calls, arguments, positions) if len(calls) == 1 else ()


def _listed(arguments: Mapping[str, str | None]) -> str:
    return f"`{', '.join(f'{name}={value}' for name, value in arguments.items() if value)}`"
