"""The lines behind XLA's operations, from the executables that are still alive."""

from __future__ import annotations

import linecache
import os
import sys

from nbprof.capture.backends.jax import private
from nbprof.formats.xla.hlo import Frame, HloModule
from nbprof.formats.xla.placing import with_compiled_calls
from nbprof.formats.xla.protobuf import Message
from nbprof.model.origin import SourceLine
from nbprof.model.trace import Trace
from nbprof.source.sources import Sources
from nbprof.source.user_code import is_cell


def with_lines(trace: Trace, sources: Sources) -> Trace:
    jax = sys.modules["jax"]
    has_cache = bool(jax.config.jax_compilation_cache_dir)

    def line_of(frame: Frame, may_be_stale: bool) -> SourceLine | None:
        file = _current_cell(frame) if may_be_stale or has_cache else frame.file
        return sources.users_line(file, frame.line) if file else None

    functions = {f"jit_{each.function}" for each in trace.details if each.function}
    modules = [HloModule(Message(each)) for each in private.live_hlo_modules(functions)]
    return with_compiled_calls(trace, modules, line_of, jax.__version__)


def _current_cell(frame: Frame) -> str | None:
    """The persistent cache gives a program the lines of any earlier one that computes the same.

    A file may have been edited since. A cell's name is a hash of its text, so the frame holds if
    that cell has the latest definition of its function.
    """
    definition = f"def {frame.function.rpartition('.')[2]}("
    cells = filter(is_cell, reversed(list(linecache.cache)))
    latest = next((each for each in cells if definition in "".join(linecache.getlines(each))), "")
    return latest if os.path.basename(latest) == os.path.basename(frame.file) else None
