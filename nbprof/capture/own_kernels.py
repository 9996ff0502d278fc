"""Finding where the user's own Triton, Numba and CuPy kernels are defined."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from types import FunctionType, ModuleType

from nbprof.model.trace import Trace
from nbprof.source.kernel_names import short_kernel_name
from nbprof.source.sources import Sources
from nbprof.source.statements import statements_calling

_WRAPPED = {"JITFunction": "fn", "Autotuner": "fn", "Heuristics": "fn", "CUDADispatcher": "py_func"}
"""Triton's and Numba's classes, each with the attribute that leads to the user's function."""
_OF_CUPY = ("ElementwiseKernel", "RawKernel", "ReductionKernel")
_QUOTED_NAME = re.compile(r"""(?<!["'])["']([A-Za-z_]\w*)["']""")
_ADDED_TO_A_NAME = re.compile(r"_\d+$|__\w+$")
"""Inductor numbers a user's kernel, and CuPy adds its types."""


def with_definitions(trace: Trace, sources: Sources) -> Trace:
    """A name that two definitions share gets neither."""
    names = {name: short_kernel_name(plain) for name, plain in trace.demangled_names().items()}
    places = defaultdict(set)
    for name, place in _definitions(sources) if names else ():
        places[name].add(place)
    found = ((n, places[s] or places[_ADDED_TO_A_NAME.sub("", s)]) for n, s in names.items())
    definitions = {name: min(own) for name, own in found if len(own) == 1}
    return replace(trace, compiled=replace(trace.compiled, definitions=definitions))


def _definitions(sources: Sources) -> Iterator[tuple[str, str]]:
    """Look among the globals of the notebook, of what it imports, and of the files that ran."""
    main = [*vars(sys.modules["__main__"]).values()]
    modules = (each for each in [*sys.modules.values()] if type(each) is ModuleType)
    imported = {id(each) for each in main}
    own = (m for m in modules if id(m) in imported or sources.has_run(vars(m).get("__file__")))
    for value in chain(main, *([*vars(each).values()] for each in own)):
        function = value
        while attribute := _WRAPPED.get(type(function).__name__):
            function = getattr(function, attribute, None)
        if function is not value and isinstance(function, FunctionType):
            code = function.__code__
            if line := sources.users_line(code.co_filename, code.co_firstlineno):
                yield code.co_name, line.place
    if "cupy" in sys.modules:
        latest = {each.text: each for each in statements_calling(_OF_CUPY)}
        for statement in latest.values():
            for name in _QUOTED_NAME.findall(statement.text)[-1:]:
                yield name, f"{statement.file} line {statement.line}"
