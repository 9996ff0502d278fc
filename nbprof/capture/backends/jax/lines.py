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
    def line_of(frame: Frame, may_be_stale: bool) -> SourceLine | None:
        """A file may have been edited since it was cached. A cell's name is a hash of its text."""
        name = os.path.basename(frame.file)
        cells = (each for each in list(linecache.cache) if os.path.basename(each) == name)
        file = next(filter(is_cell, cells), None) if may_be_stale else frame.file
        return sources.users_line(file, frame.line) if file else None

    functions = {f"jit_{each.function}" for each in trace.details if each.function}
    modules = [HloModule(Message(each)) for each in private.live_hlo_modules(functions)]
    return with_compiled_calls(trace, modules, line_of, sys.modules["jax"].__version__)
