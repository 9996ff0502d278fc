"""Changing a setting where this program keeps it: on its own objects, or in its library."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from nbprof.analysis.findings.fixes import autocast, keras
from nbprof.analysis.findings.fixes.edits import Change, Fix, Parsed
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
_IN_ITS_EVALUATION = {"batch_size": "per_device_eval_batch_size"}


def of_the_loader(
    program: Program, line: SourceLine | None, loader: LoaderFacts | None = None, **values: object
) -> Change:
    """`line` uses the loader, or makes it. Without `loader`, that line says which is meant."""
    arguments = {name: str(value) for name, value in values.items()}
    change = _of_the_loader(program, line, loader or main_loader(program, line), arguments)
    if "num_workers" in values:
        return change._replace(try_with=f"--workers {values['num_workers']}")
    can_be_tried = "batch_size" in values and program.library != "pipeline"
    return change._replace(try_with=f"--batch {values['batch_size']}") if can_be_tried else change


def _of_the_loader(
    program: Program,
    line: SourceLine | None,
    loader: LoaderFacts | None,
    arguments: Mapping[str, str],
) -> Change:
    if program.library == "Transformers":
        names = _IN_A_TRAINER | ({} if program.trains else _IN_ITS_EVALUATION)
        return of_the_library(program, line, {names[k]: v for k, v in arguments.items()})
    if program.library == "pipeline":
        arguments = {k: v for k, v in arguments.items() if k in ("batch_size", "num_workers")}
        here, pipeline = program.code.at(line), program.facts.library
        calls = here.calls(pipeline.variable) if pipeline and pipeline.variable else []
        return Change(
            f"call the pipeline with {_listed(arguments)}", here.with_arguments(calls, arguments)
        )
    fix = _with(program.code.maker_of(loader, line), loader, arguments, ("dataset", "batch_size"))
    if loader and loader.variable and not fix:
        return Change(f"make `{loader.variable}` with {_listed(arguments)}", fix)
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
        change = of_the_library(program, line, {"optim": '"adamw_torch_fused"'})
        return change._replace(try_with="--fused")
    arguments: dict[str, str | None] = {"foreach": None, takes[0]: "True"}
    alike = (each for each in program.facts.optimizers if each.class_name == program.optimizer)
    fixes = [_with(program.code.maker_of(each, line), each, arguments) for each in alike]
    edits = tuple(dict.fromkeys(sum(fixes, ())))
    fix = edits if all(fixes) else ()
    afresh = ", which starts its state afresh" if fix else ""
    article = "each" if edits[1:] else "the"
    words = f"make {article} {program.optimizer} with {_listed(arguments)}{afresh}"
    return Change(words, fix, "--fused" if takes[0] == "fused" else "")


def mixed_precision(
    program: Program, line: SourceLine | None, also: Mapping[str, str | None] | None = None
) -> Change:
    """`line` is the one that runs all of the model, if one does. `also` is for the library."""
    if program.library == "Keras":
        return keras.mixed_precision(program)
    return _mixed_precision(program, line, also or {})._replace(try_with="--amp")


def _mixed_precision(
    program: Program, line: SourceLine | None, also: Mapping[str, str | None]
) -> Change:
    is_bfloat16 = autocast.type_for(program) == "bfloat16"
    if program.library == "Transformers":
        on_cpu = {"use_cpu": "True"} if program.device == "cpu" else {}
        return of_the_library(
            program, line, {"bf16" if is_bfloat16 else "fp16": "True", **on_cpu, **also}
        )
    if program.library == "Lightning":
        precision = '"bf16-mixed"' if is_bfloat16 else '"16-mixed"'
        return of_the_library(program, line, {"precision": precision})
    if program.library == "pipeline":
        pipeline = program.facts.library
        code = f"{pipeline.variable}.model.half()" if pipeline and pipeline.variable else None
        fix = program.code.before_the_loop(line, code) if code else ()
        return Change("convert the pipeline's model to float16, which cannot be undone", fix)
    fix = () if program.trains else autocast.around(program, [line] if line else [])
    return Change(autocast.in_words(program), fix)


def tf32(program: Program, line: SourceLine | None) -> Change:
    call = 'torch.set_float32_matmul_precision("high")'
    return Change(f"call `{call}` for TF32", program.code.before_the_loop(line, call), "--tf32")


def compiled(program: Program, line: SourceLine | None, mode: str | None = None) -> Change:
    if program.library == "Keras":
        return keras.jitted(program, line)
    return _compiled(program, line, mode)._replace(try_with="--compile")


def _compiled(program: Program, line: SourceLine | None, mode: str | None) -> Change:
    if program.library == "Transformers":
        arguments = {"torch_compile": "True", "torch_compile_mode": mode and f'"{mode}"'}
        return of_the_library(program, line, arguments)
    arguments_text, model = f'mode="{mode}"' if mode else "", program.main_model
    words = f"use `torch.compile({arguments_text})`" if mode else "use `torch.compile`"
    if not (model and model.variable) or program.library or program.generates:
        return Change(words)
    name, line = model.variable, program.line_of_the_model
    if not model.has_built_in_forward:
        return Change(
            words, program.code.before_the_loop(line, f"{name}.compile({arguments_text})")
        )
    code = f"{name} = torch.compile({', '.join(filter(None, [name, arguments_text]))})"
    return Change(
        f"{words} (keys in `state_dict()` then gain a prefix)", program.code.at_the_start(code)
    )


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
