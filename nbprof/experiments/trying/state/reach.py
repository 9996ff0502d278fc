"""Finding every object that a cell can reach by name, itself or through the user's functions."""

from __future__ import annotations

import io
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

from nbprof.source.bytecode import globals_in, names_in
from nbprof.source.user_code import is_user_file

EMPTY = object()

_ATOMS = {bool, bytes, complex, float, int, range, str, type(None)}
_CONTAINERS = (deque, frozenset, list, set, tuple)
_SHARED = (
    *("IPython", "ipykernel", "traitlets", "zmq", "nbprof", "logging", "weakref", "_weakrefset"),
    *("asyncio", "multiprocessing", "queue", "threading", "pandas", "PIL", "sympy", "triton"),
    *("torch._dynamo", "torch._functorch", "torch._inductor", "torch._ops"),
    "torch.utils.data.dataloader._BaseDataLoaderIter",
    "transformers.integrations",
    *("lightning.fabric.loggers", "lightning_fabric.loggers"),
)
"""Their objects change in step with threads, files or caches, so undoing half would break them."""
_REFLECTION = {"eval", "exec", "globals"}
"""The built-in functions by which code can read variables that it does not name."""


class Found(NamedTuple):
    value: Any
    variable: str
    """The first that leads to it."""
    is_users: bool
    """Whether the user's own variable or object holds it, and not a library's."""


class Reach:
    """No code of the user's runs: containers are read through their built-in base classes."""

    def __init__(self, torch: Any, variables: dict[str, Any]) -> None:
        self.names: set[str] = set()
        """All that the user's code mentions, attributes included."""
        self.globals: list[tuple[dict[str, Any], str]] = []
        """The variables that are named in the user's own modules."""
        self._torch, self._variables = torch, variables
        self._seen = {id(variables), id(sys.modules)}
        self._queue = deque[Found]()
        self._left_out: Collection[str] = ()
        self.is_shared: Callable[[type], bool] = cache(partial(_is_shared, torch))
        self.is_users_class: Callable[[type], bool] = cache(_is_users_class)

    def from_code(self, code: CodeType, leaving_out: Collection[str]) -> Iterator[Found]:
        self._left_out = leaving_out
        self._follow(code, self._variables)
        return self._search()

    def from_variables(self, names: Iterable[str]) -> Iterator[Found]:
        self._left_out = ()
        self._add_globals(self._variables, set(names), set())
        return self._search()

    def _search(self) -> Iterator[Found]:
        while self._queue:
            yield (found := self._queue.popleft())
            self._open(*found)

    def _add(self, values: Collection[object], variable: str, is_users: bool) -> None:
        if _ATOMS.issuperset(map(type, values)):  # This is fast, for a data set's lists.
            return
        for value in values:
            if type(value) not in _ATOMS and id(value) not in self._seen:
                self._seen.add(id(value))
                self._queue.append(Found(value, variable, is_users))

    def _open(self, value: Any, variable: str, is_users: bool) -> None:
        kind = type(value)
        if issubclass(kind, dict):
            self._add([*dict.keys(value), *dict.values(value)], variable, is_users)
        elif issubclass(kind, _CONTAINERS):
            base: Any = next(each for each in _CONTAINERS if issubclass(kind, each))
            self._add(list(base.__iter__(value)), variable, is_users)
        if kind is dict or kind is list or self.is_shared(kind) or issubclass(kind, ModuleType):
            return
        if kind is FunctionType:
            is_users = is_user_file(value.__code__.co_filename)
            if is_users:
                self._follow(value.__code__, value.__globals__)
        elif issubclass(kind, type):
            if self.is_users_class(value):
                self._add([*value.__bases__, *vars(value).values()], variable, True)
            return
        elif kind.__module__ not in ("builtins", "collections", "functools", "types"):
            is_users = self.is_users_class(kind)
        self._add(self._parts_of(value, is_users), variable, is_users)

    def _parts_of(self, value: Any, is_users: bool) -> list[object]:
        kind, attributes = type(value), attributes_of(value)
        files = [each for each in (attributes or {}).values() if issubclass(type(each), io.IOBase)]
        if files and not is_users:  # Its state follows its file's, as an archive's does.
            return files
        parts = [kind, attributes, *(each for _, each in slots_of(value))]
        if read := _HIDDEN_PARTS.get(kind):
            with suppress(ValueError):  # A closure's variable may not have been assigned yet.
                parts += read(value)
        elif issubclass(kind, self._torch.Tensor) and value.is_leaf:
            parts.append(value.grad)
        elif issubclass(kind, self._torch.jit.ScriptModule):
            parts += [*value.parameters(), *value.buffers()]
        elif kind.__name__ == "ndarray" and value.dtype == object:
            parts += value.flat
        return parts

    def _follow(self, code: CodeType, scope: dict[str, Any]) -> None:
        self.names |= (mentioned := names_in(code))
        variables = globals_in(code)
        if not _REFLECTION.isdisjoint(variables):
            variables |= public_names(scope)
        self._add_globals(scope, variables, mentioned)

    def _add_globals(self, scope: dict[str, Any], names: set[str], attributes: set[str]) -> None:
        """In any module of the user's that is among them, add those `attributes` too."""
        is_the_notebooks = scope is self._variables
        for name in sorted(names.intersection(scope)):
            value = scope[name]
            if not is_the_notebooks:
                self.globals.append((scope, name))
            if not (is_the_notebooks and name in self._left_out):
                self._add([value], name, True)
            if type(value) is ModuleType and _is_users_module(value):
                self._add_globals(vars(value), attributes - {name}, attributes - {name})


def _is_shared(torch: Any, kind: type) -> bool:
    return is_from(kind, _SHARED) and not issubclass(kind, torch.nn.Module)


def is_from(kind: type, places: tuple[str, ...]) -> bool:
    """Say whether the class, or one of its bases, is one of these or is in one of these modules."""
    starts = tuple(f"{place}." for place in places)
    return any(f"{b.__module__}.{b.__qualname__}.".startswith(starts) for b in kind.__mro__)


def public_names(scope: dict[str, Any]) -> set[str]:
    """Leave out IPython's history, and its other variables."""
    return {name for name in scope if not name.startswith("_")} - {"In", "Out"}


def attributes_of(value: object) -> dict[str, Any] | None:
    try:
        attributes: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return attributes if isinstance(attributes, dict) else None


def slots_of(value: object) -> Iterator[tuple[Any, object]]:
    """Pair each slot's descriptor with its value, which is `EMPTY` if it has none."""
    for slot in _slots(type(value)):
        try:
            yield slot, slot.__get__(value)
        except AttributeError:
            yield slot, EMPTY


def _slots(kind: type) -> list[Any]:
    members = (m for base in kind.__mro__ if "__slots__" in vars(base) for m in vars(base).values())
    return [each for each in members if type(each) is MemberDescriptorType]


def _is_users_class(kind: type) -> bool:
    return kind.__module__ == "__main__" or _is_users_module(sys.modules.get(kind.__module__))


def _is_users_module(module: object) -> bool:
    file = (attributes_of(module) or {}).get("__file__")
    return type(file) is str and is_user_file(file)


_HIDDEN_PARTS: dict[type, Callable[[Any], Iterable[object]]] = {
    FunctionType: lambda f: (f.__closure__, f.__defaults__, f.__kwdefaults__),
    CellType: lambda cell: [cell.cell_contents],
    MethodType: lambda method: (method.__self__, method.__func__),
    BuiltinMethodType: lambda method: [method.__self__],
    partial: lambda function: (function.func, function.args, function.keywords),
    property: lambda each: (each.fget, each.fset),
    **dict.fromkeys((staticmethod, classmethod), lambda each: [each.__func__]),
}
