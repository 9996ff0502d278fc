"""Telling which frameworks the code is about to use, from the variables and modules it names."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from types import FunctionType, ModuleType

from nbprof.capture.keras import private as keras
from nbprof.options import FRAMEWORKS
from nbprof.shell import current_shell
from nbprof.source.bytecode import names_in
from nbprof.source.sources import Sources
from nbprof.source.variables import global_variables

_PACKAGES = {"jaxlib": "jax", "flax": "jax", "optax": "jax", "keras": "keras"}
_IMPORT = re.compile(r"^\s*(?:import|from)\s+(\w+)", re.MULTILINE)
_MOST_PARTS = 30


def mentioned_frameworks(sources: Sources) -> set[str]:
    """Give their modules. A Keras model outweighs all else, and is "keras" until it is imported."""
    running = sources.running(sys._getframe())
    names = {name for frame in running for name in names_in(frame.f_code)}
    shell = current_shell()
    cell = shell.history_manager.input_hist_raw[-1] if shell else ""
    packages = set(_IMPORT.findall(cell))
    variables, waiting = global_variables(), [*names, *re.findall(r"\w+", cell)]
    while waiting:
        value = variables.pop(waiting.pop(), None)
        if type(value) is FunctionType and sources.is_user_code(value.__code__):
            waiting += names_in(value.__code__)
        packages.update(_packages_of([value, *_parts_of(value)]))
    found = {_PACKAGES.get(each, each) for each in packages}
    return {keras.back_end() or "keras"} if "keras" in found else found & FRAMEWORKS.keys()


def _parts_of(value: object) -> Iterable[object]:
    """Look one level into a container, or into an object such as a trainer."""
    if type(value) in (list, tuple):
        return islice(value, _MOST_PARTS)  # type: ignore[call-overload,no-any-return]
    if type(value) is dict:
        return islice(list(value.values()), _MOST_PARTS)
    has_attributes = type(value).__dictoffset__ and not issubclass(type(value), ModuleType | type)
    try:
        own = object.__getattribute__(value, "__dict__") if has_attributes else {}
    except AttributeError:
        return ()
    return islice(list(own.values()), _MOST_PARTS)


def _packages_of(values: Iterable[object]) -> Iterator[str]:
    """A `tf.data` pipeline can feed any framework, and so tells nothing."""
    for value in values:
        is_module = issubclass(type(value), ModuleType)
        own = [vars(value).get("__name__")] if is_module else []
        modules = [str(each) for each in (*own, *(c.__module__ for c in type(value).__mro__))]
        if not any(each.startswith("tensorflow.python.data") for each in modules):
            yield from (each.partition(".")[0] for each in modules)
