"""The lines behind XLA's operations, from the executables that are still alive."""

from __future__ import annotations

import linecache
import os
import sys
from collections import Counter
from dataclasses import replace

from nbprof.capture.backends.jax import private
from nbprof.formats.xla.hlo import Frame, HloModule
from nbprof.formats.xla.placing import with_compiled_calls
from nbprof.formats.xla.protobuf import Message
from nbprof.model.columns import sum_by
from nbprof.model.origin import SourceLine
from nbprof.model.trace import Trace
from nbprof.source.sources import Sources
from nbprof.source.user_code import is_cell, is_user_file

_LEAST_SHARE_OF_A_LIBRARYS = 0.25


def with_lines(trace: Trace, sources: Sources | None) -> Trace:
    """Without `sources`, the operations get only their scopes."""
    jax = sys.modules["jax"]
    has_cache = bool(jax.config.jax_compilation_cache_dir)

    def line_of(frame: Frame, may_be_stale: bool) -> SourceLine | None:
        file = _current_cell(frame) if may_be_stale or has_cache else frame.file
        return sources.users_line(file, frame.line) if file and sources else None

    functions = {f"jit_{each.function}" for each in trace.details if each.function}
    modules = [HloModule(Message(each)) for each in private.live_hlo_modules(functions)]
    trace = with_compiled_calls(trace, modules, line_of, jax.__version__)
    large = _doing_much_of_the_work(trace)
    own = {each.function.rstrip("_") for each in modules if _is_the_programs(each, large)}
    return replace(trace, compiled=replace(trace.compiled, functions=tuple(sorted(own))))


def _doing_much_of_the_work(trace: Trace) -> set[str]:
    time_ns = sum_by(trace.events.details, trace.events.duration_ns, len(trace.details))
    by_function = Counter[str]()
    for details, ns in zip(trace.details, time_ns.tolist(), strict=True):
        if details.function:
            by_function[details.function] += ns
    least_ns = _LEAST_SHARE_OF_A_LIBRARYS * by_function.total()
    return {function for function, ns in by_function.items() if ns >= least_ns}


def _is_the_programs(module: HloModule, large: set[str]) -> bool:
    """Tell the user's function, or a library's step, from an operation or a library's helper."""
    name = module.function.strip("_")
    if private.has_an_operation(name):  # A caller may have its name too, as Keras's `relu` does.
        return private.user_has_jitted(module.function)
    examples = {each.frame: each for each in module.instructions.values()}.values()
    frames = {frame for each in examples for frame in module.stack_of(each)}
    files = [each.file for each in frames if each.name == name]
    is_private = module.function.startswith("_") and not files
    return any(map(is_user_file, files)) or (module.function in large and not is_private)


def _current_cell(frame: Frame) -> str | None:
    """The persistent cache gives a program the lines of any earlier one that computes the same.

    A file may have been edited since. A cell's name is a hash of its text, so the frame holds if
    that cell has the latest definition of its function.
    """
    definition = f"def {frame.function.rpartition('.')[2]}("
    cells = filter(is_cell, reversed(list(linecache.cache)))
    latest = next((each for each in cells if definition in "".join(linecache.getlines(each))), "")
    return latest if os.path.basename(latest) == os.path.basename(frame.file) else None
