"""Naming `nn.Module` instances as the user would: "model.encoder.0 (Linear)"."""

from __future__ import annotations

import sys
import weakref
from types import FrameType
from typing import Any

from nbprof.capture.backends.pytorch import private
from nbprof.errors import log_fault


class ModuleNames:
    """Holds no module alive and runs none of the user's code."""

    def __init__(self) -> None:
        self._names: dict[int, tuple[str, weakref.ref[Any]]] = {}
        self._unnamed_roots: dict[str, weakref.ref[Any]] = {}

    def of(self, call: FrameType) -> str:
        module = private.called_module(call)
        if known := self._names.get(id(module)):
            return known[0]
        try:
            self._name_variables()
            # The caller may own it and never be called itself, as a LightningModule is not.
            for root in (_calling_module(call), module):
                if (
                    root is not None
                    and id(root) not in self._names
                    and id(module) not in self._names
                ):
                    self._name_tree(root, self._path_for_unnamed(root))
        except Exception:  # This runs inside the user's call, which must not fail for a name.
            log_fault()
            return type(module).__name__
        return self._names[id(module)][0]

    def _name_variables(self) -> None:
        module_type = sys.modules["torch"].nn.Module
        variables = [
            (name, value)
            for name, value in tuple(getattr(sys.modules.get("__main__"), "__dict__", {}).items())
            if issubclass(type(value), module_type)
            and id(value) not in self._names
            and not name.startswith("_")  # IPython's output cache.
        ]
        # A loop variable may point into a model. The largest tree has the telling names.
        for name, module in sorted(variables, key=lambda item: -len(_descendants(item[1], ""))):
            self._name_tree(module, name)

    def _path_for_unnamed(self, module: Any) -> str:
        """Its class, numbered if need be. Modules that are made and dropped in a loop share one."""
        path = base = type(module).__name__
        number = 1
        while (holder := self._unnamed_roots.get(path)) and holder() is not None:
            number += 1
            path = f"{base}#{number}"
        self._unnamed_roots[path] = weakref.ref(module)
        return path

    def _name_tree(self, root: Any, root_path: str) -> None:
        for key, (module, path) in _descendants(root, root_path).items():
            if key not in self._names:
                kind = type(module).__name__
                name = path if path.partition("#")[0] == kind else f"{path} ({kind})"
                self._names[key] = name, self._forget_when_dead(module)

    def _forget_when_dead(self, module: Any) -> weakref.ref[Any]:
        names, key = self._names, id(module)  # Another module may be given the same id.
        return weakref.ref(module, lambda _: names.pop(key, None))


def _calling_module(call: FrameType) -> Any:
    caller = call.f_back
    if caller is None or caller.f_code.co_varnames[:1] != ("self",):
        return None
    owner = caller.f_locals.get("self")
    return owner if issubclass(type(owner), sys.modules["torch"].nn.Module) else None


def _descendants(root: Any, root_path: str) -> dict[int, tuple[Any, str]]:
    """The root and all below it, by id, each with its shortest path."""
    found = {id(root): (root, root_path)}
    queue = [(root, root_path)]
    for module, path in queue:
        for name, child in private.child_modules(module):
            if child is not None and id(child) not in found:
                found[id(child)] = child, f"{path}.{name}"
                queue.append(found[id(child)])
    return found
