"""The lines behind XLA's operations, from the executables that are still alive."""

from __future__ import annotations

import linecache
import os
import sys
from dataclasses import replace

from nbprof.capture.backends.jax import private
from nbprof.formats.xla.hlo import Frame, HloModule
from nbprof.formats.xla.placing import with_compiled_calls
from nbprof.formats.xla.protobuf import Message
from nbprof.model.origin import SourceLine
from nbprof.model.trace import Trace
from nbprof.source.sources import Sources
from nbprof.source.user_code import is_cell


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
    own = {each.function.rstrip("_") for each in modules if _is_the_programs(each)}
    return replace(trace, compiled=replace(trace.compiled, functions=tuple(sorted(own))))


def _is_the_programs(module: HloModule) -> bool:
    """Tell a function of the user's, or of a library's, from one of JAX's own operations."""
    name = module.function.strip("_")
    examples = {each.frame: each for each in module.instructions.values()}.values()
    if any(frame.name == name for each in examples for frame in module.stack_of(each)):
        return True
    return not (module.function.startswith("_") or private.has_an_operation(name))


def _current_cell(frame: Frame) -> str | None:
    """The persistent cache gives a program the lines of any earlier one that computes the same.

    A file may have been edited since. A cell's name is a hash of its text, so the frame holds if
    that cell has the latest definition of its function.
    """
    definition = f"def {frame.function.rpartition('.')[2]}("
    cells = filter(is_cell, reversed(list(linecache.cache)))
    latest = next((each for each in cells if definition in "".join(linecache.getlines(each))), "")
    return latest if os.path.basename(latest) == os.path.basename(frame.file) else None
