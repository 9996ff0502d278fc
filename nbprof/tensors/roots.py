"""Finds the roots from which the user's memory is reachable, and drops those that are IPython's."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from keyword import iskeyword
from types import GetSetDescriptorType, ModuleType
from typing import Any

from nbprof.model.holders import EARLIER_TRACEBACK, TRACEBACK, HolderKind
from nbprof.source.user_code import is_user_file

_RECENT_OUTPUTS = ("_", "__", "___")
_NUMBERED_OUTPUT = re.compile(r"_(\d+)")
_LAST_ERROR = ("last_exc", "last_value", "last_traceback", "last_type")

class_dict = type.__dict__["__dict__"].__get__
"""Like `vars`, but no metaclass gets a say. Nor does a lazy module in the next."""
_module_dict = class_dict(ModuleType)["__dict__"].__get__
mro = type.__dict__["__mro__"].__get__


@dataclass(frozen=True, eq=False)
class Root:
    name: str
    kind: HolderKind
    value: object
    module: str = ""
    """What must be imported before the name can be written."""


def attribute_dict(value: object) -> dict[Any, Any] | None:
    for base in mro(type(value)):
        descriptor = class_dict(base).get("__dict__")
        if type(descriptor) is GetSetDescriptorType:
            attributes = descriptor.__get__(value)
            return attributes if type(attributes) is dict else None
    return None


def namespace(shell: Any) -> dict[str, Any]:
    variables: dict[str, Any] = shell.user_ns if shell else vars(sys.modules["__main__"])
    return variables


def boundaries(shell: Any) -> list[object]:
    """List what leads to everything, so that no search may pass through it."""
    return [shell, getattr(shell, "kernel", None), namespace(shell), sys.modules]


def users_modules() -> dict[str, ModuleType]:
    return {name: each for name, each in sys.modules.copy().items() if _is_users_module(each)}


def find_roots(shell: Any, error: BaseException | None) -> list[Root]:
    """List the variables, outputs and tracebacks. `error` is one that is still being raised."""
    variables = {
        name: value
        for name, value in namespace(shell).copy().items()
        if type(name) is str and not (shell and _is_ipythons(shell, name, value))
    }
    roots = [Root(_global(name), "variable", value) for name, value in variables.items()]
    roots += _in_modules_and_classes(variables)
    if shell:
        roots += [Root(f"Out[{n}]", "output", value) for n, value in _outputs(shell).copy().items()]
        for name in _RECENT_OUTPUTS:  # After `_, index = x.max(0)`, `_` is the user's.
            label = f"IPython's {name}" if name in variables else name
            roots.append(Root(label, "output", getattr(shell.displayhook, name)))
    errors = [getattr(sys, name, None) for name in _LAST_ERROR]
    errors += [getattr(owner, name, None) for owner, name in _ipythons_errors(shell)]
    last = TRACEBACK if any(error is each for each in (None, *errors)) else EARLIER_TRACEBACK
    named = [(TRACEBACK, error), *((last, each) for each in errors)]
    return roots + [Root(name, "traceback", each) for name, each in named if each is not None]


def drop(shell: Any, root: Root) -> None:
    """Remove IPython's references to an output or a traceback. The user's own names stay."""
    if root.kind == "traceback":
        for name in _LAST_ERROR:
            vars(sys).pop(name, None)
        for owner, name in _ipythons_errors(shell):
            setattr(owner, name, None)
        return
    for name, value in shell.user_ns.copy().items():
        if value is root.value and _is_ipythons(shell, name, value):
            del shell.user_ns[name]
    for store in (shell.user_ns_hidden, _outputs(shell)):
        for key in [key for key, value in store.items() if value is root.value]:
            del store[key]
    for name in _RECENT_OUTPUTS:
        if getattr(shell.displayhook, name) is root.value:
            setattr(shell.displayhook, name, "")  # As in a new shell.
            if name not in shell.user_ns:
                shell.push({name: ""}, interactive=False)
    if (last := shell.last_execution_result) and last.result is root.value:
        last.result = None


def _global(name: str) -> str:
    """Write a global as an expression. `globals()` lets any text be a name."""
    return name if name.isidentifier() and not iskeyword(name) else f"globals()[{name!r}]"


def _in_modules_and_classes(variables: dict[str, Any]) -> Iterator[Root]:
    """Find the globals of the user's modules, and the attributes of the user's classes."""
    modules = users_modules()
    aliases = {
        id(value): name for name, value in reversed(variables.items()) if name == _global(name)
    }
    scopes = [("", "", variables)]
    for name, module in modules.items():
        attributes = _module_dict(module).copy()
        if name == attributes.get("__name__") != "__main__":  # A module can be listed twice.
            alias = aliases.get(id(module))
            scopes.append((f"{alias or name}.", "" if alias else name, attributes))
    seen = set()
    for prefix, module_name, attributes in scopes:
        for name, value in attributes.items():
            if type(name) is not str or name != _global(name) or (prefix and name.startswith("__")):
                continue
            if not issubclass(type(value), type):
                if prefix:
                    yield Root(prefix + name, "variable", value, module_name)
            elif id(value) not in seen:
                seen.add(id(value))
                if (own := dict(class_dict(value))).get("__module__") in ("__main__", *modules):
                    scopes.append((f"{prefix}{name}.", module_name, own))


def _is_users_module(module: object) -> bool:
    file = _module_dict(module).get("__file__") if issubclass(type(module), ModuleType) else None
    return type(file) is str and _is_users_module_file(file)


@cache  # Every search asks about each of some thousands of modules.
def _is_users_module_file(file: str) -> bool:
    # A lazy module of a library may claim any file, but a real one's is absolute.
    return os.path.isabs(file) and is_user_file(file)


def _outputs(shell: Any) -> dict[int, Any]:
    outputs: dict[int, Any] = shell.history_manager.output_hist
    return outputs


def _is_ipythons(shell: Any, name: str, value: object) -> bool:
    """Whether IPython's output cache set this name. Hidden start-up variables are the user's."""
    is_output = name in (*_RECENT_OUTPUTS, "Out", "_oh") or _NUMBERED_OUTPUT.fullmatch(name)
    return bool(is_output) and name in shell.user_ns_hidden and shell.user_ns_hidden[name] is value


def _ipythons_errors(shell: Any) -> list[tuple[Any, str]]:
    if not shell:
        return []
    places = [(shell.InteractiveTB, "tb"), (shell.last_execution_result, "error_in_exec")]
    return [(owner, name) for owner, name in places if owner is not None]
