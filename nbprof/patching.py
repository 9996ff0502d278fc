"""Changing other libraries' functions and settings until an ExitStack is closed."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from contextlib import ExitStack
from typing import Any, TypeAlias

Wrapper: TypeAlias = Callable[..., Any]
"""Is given the original function, and then the arguments of the call."""

_ABSENT = object()


def attribute_at(owner: object, path: Iterable[str]) -> Any:
    """Follow these attributes. The result is None if one is missing."""
    return functools.reduce(lambda each, name: getattr(each, name, None), path, owner)


def set_items(undo: ExitStack, mapping: MutableMapping[str, Any], **values: object) -> None:
    undo.callback(mapping.update, {name: mapping[name] for name in values if name in mapping})
    for name in values.keys() - mapping.keys():
        undo.callback(mapping.pop, name, None)
    mapping.update(values)


def set_attribute(undo: ExitStack, owner: object, name: str, value: object) -> None:
    """The undo leaves a later value in place, since that may be another tool's patch."""
    own = vars(owner).get(name, _ABSENT)

    def put_back() -> None:
        if vars(owner).get(name) is value:
            delattr(owner, name) if own is _ABSENT else setattr(owner, name, own)

    undo.callback(put_back)
    setattr(owner, name, value)


def wrap(undo: ExitStack, owner: object, name: str, wrapper: Wrapper) -> None:
    """Afterwards the patch does nothing, as a module imported meanwhile may have kept it."""
    original, active = getattr(owner, name), [wrapper]

    @functools.wraps(original, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return active[0](original, *args, **kwargs) if active else original(*args, **kwargs)

    undo.callback(active.clear)
    set_attribute(undo, owner, name, call)


def wrap_by_name(undo: ExitStack, wrappers: Mapping[str, Wrapper]) -> None:
    """Wrap each "module:Class.function" that exists, now or when its module is imported."""

    def wrap_those_of(module: str) -> None:
        for path, wrapper in wrappers.items():
            if path.startswith(f"{module}:"):
                *owners, name = path.partition(":")[2].split(".")
                owner = attribute_at(sys.modules[module], owners)
                if hasattr(owner, name):
                    wrap(undo, owner, name, wrapper)

    when_imported(undo, {path.partition(":")[0] for path in wrappers}, wrap_those_of)


def when_imported(undo: ExitStack, modules: Iterable[str], callback: Callable[[str], None]) -> None:
    """Call back with each module's name: now, or once it has been imported."""
    awaited = set()
    for name in modules:
        if sys.modules.get(name):
            callback(name)
        else:
            awaited.add(name)
    if awaited:
        sys.meta_path.insert(0, finder := _AfterImport(awaited, callback))
        undo.callback(sys.meta_path.remove, finder)


class _AfterImport:
    """An import hook that lets the others find a module, and calls back once it has run."""

    def __init__(self, names: set[str], callback: Callable[[str], None]) -> None:
        self._names, self._callback = names, callback

    def find_spec(self, name: str, _path: object = None, _target: object = None) -> Any:
        if name not in self._names:
            return None
        self._names.remove(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._names.add(name)

        def execute(module: object) -> None:
            del spec.loader.exec_module
            spec.loader.exec_module(module)
            if self in sys.meta_path:
                self._callback(name)

        if spec and spec.loader:
            spec.loader.exec_module = execute
        return spec
