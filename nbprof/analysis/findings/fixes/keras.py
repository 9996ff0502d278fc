"""Changing a setting of a Keras run: in its call, in `compile`, or on its input."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from nbprof.analysis.findings.fixes.edits import Change, Fix, Parsed
from nbprof.model.facts import KerasRun
from nbprof.model.origin import SourceLine

if TYPE_CHECKING:
    from nbprof.analysis.findings.program import Program

_GROWTH, _STEPS_AT_ONCE, _MOST_THREADS = 4, 16, 16
_USUAL_QUEUE = 10
_AUTOTUNE = "tf.data.AUTOTUNE"
_CACHE = "If it gives the same samples in each epoch, and they fit in memory, `cache()` it."
FASTER_PIPELINE = f"End with `prefetch()`, and give any `map` `num_parallel_calls`. {_CACHE}"


def fewer_steps(program: Program, line: SourceLine | None) -> Change:
    """Make what the host pays for each step count for less."""
    run = program.facts.keras
    if run is None:
        return Change("raise `batch_size`, or pass `steps_per_execution` to `compile`")
    if run.has_one_batch:
        return larger_batch(program, line, run)
    if run.runs_eagerly and program.framework != "PyTorch":  # There it changes nothing.
        return _compiled_with(program, line, "run_eagerly", "False")
    if run.steps_per_execution == 1 and program.framework == "TensorFlow":
        change = _compiled_with(program, line, "steps_per_execution", str(_STEPS_AT_ONCE))
        if change.fix:
            return change._replace(words=f"{change.words}, or use larger batches")
    return larger_batch(program, line, run)


def larger_batch(program: Program, line: SourceLine | None, run: KerasRun) -> Change:
    here = program.code.at(line)
    if run.has_one_batch and here.calls(run.method):
        single = {"fit": "train", "evaluate": "test"}.get(run.method, run.method)
        return Change(f"give `{run.method}` all the inputs at once, or call `{single}_on_batch`")
    if run.is_stateful:
        return Change("build the model for larger batches")
    if not here.names.isdisjoint(("steps_per_epoch", "steps")):
        return Change("use larger batches, and fewer of them")
    if run.source != "arrays" or not (run.batch_size and here.calls(run.method)):
        return Change("use larger batches")
    size = _GROWTH * run.batch_size
    positions = ("x", "batch_size") if run.method == "predict" else ("x", "y", "batch_size")
    fix = here.with_arguments(here.calls(run.method), {"batch_size": str(size)}, positions)
    caveat = ", and check the learning rate" * (run.method == "fit")
    return Change(f"pass `batch_size={size}` to `{run.method}`{caveat}", fix)


def jitted(program: Program, line: SourceLine | None) -> Change:
    return _compiled_with(program, line, "jit_compile", "True")


def mixed_precision(program: Program) -> Change:
    policy = "mixed_bfloat16" if program.card.has_tf32 else "mixed_float16"
    call = f'keras.mixed_precision.set_global_policy("{policy}")'
    return Change(f"call `{call}` before the model is built")


def faster_input(
    program: Program, line: SourceLine | None, run: KerasRun, workers: int
) -> tuple[str, Fix]:
    """Give sentences and their code. About this many `workers` would keep up with the model."""
    if run.source == "tf.data":
        return _faster_pipeline(program, line, run)
    if run.source == "arrays":
        change = larger_batch(program, line, run)
        return change.sentence, change.fix
    if run.source != "PyDataset":
        return "Make it a `keras.utils.PyDataset`, whose `workers` make batches ahead.", ()
    workers = min(2 * max(workers, run.workers), _MOST_THREADS)
    code = f"{run.variable}.workers = {workers}"
    code += f"\n{run.variable}.max_queue_size = {workers}" * (workers > _USUAL_QUEUE)
    return (
        f"Give the PyDataset `workers={workers}`, unless its batches share state such as an open "
        "file. Add `use_multiprocessing=True` if its time is in plain Python.",
        program.code.before_the_loop(line, code) if run.variable else (),
    )


def _faster_pipeline(program: Program, line: SourceLine | None, run: KerasRun) -> tuple[str, Fix]:
    words, fix = [], Fix()
    if "Map" in run.stages:
        words.append(f"give each `map` `num_parallel_calls={_AUTOTUNE}`")
        maker = program.code.maker_of(run, line, "map")
        calls = [each for each in maker.calls("map") if _owner_of(maker, each)]
        fix += maker.with_arguments(calls, {"num_parallel_calls": _AUTOTUNE})
    if "Prefetch" not in run.stages and (fix or not words):
        words.append(f"end the pipeline with `prefetch({_AUTOTUNE})`")
        code = f"{run.variable} = {run.variable}.prefetch({_AUTOTUNE})"
        fix += program.code.before_the_loop(line, code) if run.variable else ()
    sentence = Change(", and ".join(words) or "do less for each sample").sentence
    return sentence + f" {_CACHE}" * ("Cache" not in run.stages), fix


def _compiled_with(program: Program, line: SourceLine | None, name: str, value: str) -> Change:
    """Compiling again starts the optimizer afresh, so the fix is to the statement that did."""
    here, words = program.code.at(line), f"pass `{name}={value}` to `compile`"
    runs = (call for method in ("fit", "evaluate", "predict") for call in here.calls(method))
    models = {_owner_of(here, each) for each in runs}
    for maker in map(Parsed, reversed(program.facts.statements)):
        if calls := [each for each in maker.calls("compile") if _owner_of(maker, each) in models]:
            return Change(words, maker.with_arguments(calls, {name: value}))
    return Change(words)


def _owner_of(statement: Parsed, call: ast.Call) -> str:
    """Give the text of the object whose method is called, or nothing for a function."""
    return statement.source_of(call.func).rpartition(".")[0]
