"""Finds the names that the user's functions may read, if code that mentions some variables runs."""

from __future__ import annotations

import time
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from nbprof.source.bytecode import instructions_in
from nbprof.source.sources import Sources
from nbprof.tensors.roots import Root, boundaries, class_dict, mro, users_modules
from nbprof.tensors.walk import Walk

_SEARCH_SECONDS = 1


class Reach:
    """Any function that a variable leads to may run, as a nested model's `forward` does."""

    def __init__(self, torch: Any, shell: Any) -> None:
        self.globals: set[str] = set()
        self.attributes: set[str] = set()
        self._walk = Walk(torch, boundaries(shell), time.thread_time() + _SEARCH_SECONDS)
        self._sources, self._seen = Sources(), set[int]()
        modules = users_modules()
        self._module_names = {"__main__", *modules}
        self._module_ids = {id(each) for name, each in modules.items() if name != "__main__"}

    def follow(self, names: Iterable[str], variables: dict[str, Any]) -> None:
        values = [variables[name] for name in names if name in variables]
        while values:
            first = len(self._walk.objects)
            self._walk.search_objects([Root("", "variable", values)])
            found = [*values, *self._walk.objects[first:]]
            kinds = {id(type(each)): type(each) for each in found}
            values = [inner for each in (*found, *kinds.values()) for inner in self._opened(each)]

    def close(self) -> None:
        self._walk.close()

    def _opened(self, value: Any) -> list[object]:
        """List what a function, class or module of the user's refers to. The walk does not."""
        is_class, is_module = issubclass(type(value), type), id(value) in self._module_ids
        if not (is_class or is_module or type(value) is FunctionType) or id(value) in self._seen:
            return []
        self._seen.add(id(value))
        if is_module:
            return [*object.__getattribute__(value, "__dict__").values()]
        if is_class:
            bases = (dict(class_dict(base)) for base in mro(value))
            own = (base for base in bases if base.get("__module__") in self._module_names)
            return [member for base in own for member in base.values()]
        if not self._sources.is_user_code(value.__code__):
            return []
        names = set()
        for each in instructions_in(value.__code__):
            if each.opname in ("LOAD_GLOBAL", "LOAD_NAME", "DELETE_GLOBAL"):
                names.add(each.argval)
            elif each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                self.attributes.add(each.argval)
        self.globals |= names
        return [value.__globals__[name] for name in names if name in value.__globals__]
