"""Finding where the user's own Triton, Numba and CuPy kernels are defined."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from nbprof.model.trace import Trace
from nbprof.source.kernel_names import short_kernel_name
from nbprof.source.sources import Sources
from nbprof.source.statements import statements_calling
from nbprof.tensors.storages import instances_of

_DECORATED = {
    "triton.runtime.jit": ("JITFunction", "fn"),
    "numba.cuda.dispatcher": ("CUDADispatcher", "py_func"),
}
"""By module, the class of its kernels, and the attribute that has the user's function."""
_OF_CUPY = ("ElementwiseKernel", "RawKernel", "ReductionKernel")
_QUOTED_NAME = re.compile(r"""(?<!["'])["']([A-Za-z_]\w*)["']""")
_ADDED_TO_A_NAME = re.compile(r"_\d+$|__\w+$")
"""Inductor numbers a user's kernel, and CuPy adds its types."""
_GENERATED = "triton_"


def with_definitions(trace: Trace, sources: Sources) -> Trace:
    """A name that two definitions share gets neither."""
    names = {name: short_kernel_name(plain) for name, plain in trace.demangled_names().items()}
    # Searching the heap is slow, and PyTorch's own kernels are templates or Inductor's.
    names = {n: short for n, short in names.items() if not n.startswith(("void ", _GENERATED))}
    places = defaultdict(set)
    for name, place in _definitions(sources) if names else ():
        places[name].add(place)
    found = ((n, places[s] or places[_ADDED_TO_A_NAME.sub("", s)]) for n, s in names.items())
    definitions = {name: min(own) for name, own in found if len(own) == 1}
    return replace(trace, compiled=replace(trace.compiled, definitions=definitions))


def _definitions(sources: Sources) -> Iterator[tuple[str, str]]:
    for module, (class_name, attribute) in _DECORATED.items():
        kind = getattr(sys.modules.get(module), class_name, None)
        kernels: list[Any] = instances_of(kind) if kind else []
        for function in (getattr(each, attribute, None) for each in kernels):
            code = getattr(function, "__code__", None)
            if code and (line := sources.users_line(code.co_filename, code.co_firstlineno)):
                yield code.co_name, line.place
    if "cupy" in sys.modules:
        latest = {each.text: each for each in statements_calling(_OF_CUPY)}
        for statement in latest.values():
            for name in _QUOTED_NAME.findall(statement.text)[-1:]:
                yield name, f"{statement.file} line {statement.line}"
