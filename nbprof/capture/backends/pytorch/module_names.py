"""Naming `nn.Module` instances as the user would: "model.encoder.0 (Linear)"."""

from __future__ import annotations

import heapq
import sys
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable
from types import FrameType
from typing import Any

from nbprof.capture.backends.pytorch import private
from nbprof.capture.keras import private as keras
from nbprof.capture.lines.frames import variable_of
from nbprof.capture.lines.interrupts import is_from_a_signal_handler
from nbprof.errors import Faults
from nbprof.source.module_names import module_name
from nbprof.source.variables import global_variables


class ModuleNames:
    """Holds no module alive and runs none of the user's code."""

    def __init__(self, faults: Faults) -> None:
        self._faults = faults
        self._names: dict[int, tuple[str, weakref.ref[Any]]] = {}
        self._numbers_used = Counter[str]()
        self._free_numbers: dict[str, list[int]] = defaultdict(list)
        self._unnamed_roots: list[weakref.ref[Any]] = []

    def of(self, call: FrameType) -> str:
        module = private.called_object(call)
        if known := self._names.get(id(module)):
            return known[0]
        try:
            self.name_variables()
            # Its owner may never be called itself, as with a LightningModule.
            if id(module) not in self._names:
                root = self._calling_owner(call, module)
                root = module if root is None else root
                self._name_tree(root, self._path_for_unnamed(root))
        except Exception as fault:
            if is_from_a_signal_handler(fault):
                raise
            self._faults.add("name a module", fault)
            return type(module).__name__
        return self._names[id(module)][0]

    def known(self, module: Any) -> str | None:
        return self._names.get(id(module), (None,))[0]

    def name_variables(self) -> None:
        """Name the modules that the user's global variables hold."""
        module_type = sys.modules["torch"].nn.Module
        variables = [
            (name, value)
            for name, value in global_variables().items()
            if issubclass(type(value), module_type) and id(value) not in self._names
        ]
        # A loop variable may point into a model. The largest tree gives the best names.
        for name, module in sorted(variables, key=lambda item: -_size_of(item[1])):
            self._name_tree(module, name)

    def _calling_owner(self, call: FrameType, module: Any) -> Any:
        """Find the module whose method makes this call, if it is unnamed and owns the other."""
        caller = call.f_back
        if caller is None or caller.f_code.co_varnames[:1] != ("self",):
            return None
        owner = variable_of(caller, "self")
        if id(owner) in self._names or not issubclass(type(owner), sys.modules["torch"].nn.Module):
            return None
        return owner if id(module) in descendants(owner, "") else None

    def _path_for_unnamed(self, module: Any) -> str:
        """Name it by its class, numbered if need be. A dead module's number is used again."""
        kind = type(module).__name__
        free, roots = self._free_numbers[kind], self._unnamed_roots
        if not free:
            self._numbers_used[kind] += 1
            free.append(self._numbers_used[kind])
        number = heapq.heappop(free)
        roots.append(weakref.ref(module, lambda _: heapq.heappush(free, number)))
        return kind if number == 1 else f"{kind}#{number}"

    def _name_tree(self, root: Any, root_path: str) -> None:
        for key, (module, path) in descendants(root, root_path).items():
            if key not in self._names:
                name = module_name(path, type(module).__name__)
                self._names[key] = name, self._forget_when_dead(module)

    def _forget_when_dead(self, module: Any) -> weakref.ref[Any]:
        names, key = self._names, id(module)  # Another module may be given the same id.
        return weakref.ref(module, lambda _: names.pop(key, None))


def _size_of(module: Any) -> float:
    """What `torch.compile` wraps keeps its own variable's name, if it has one."""
    return len(descendants(module, "")) - 1.5 * (type(module).__name__ == "OptimizedModule")


def descendants(root: Any, root_path: str) -> dict[int, tuple[Any, str]]:
    """The root and all below it, by id, each with its shortest path."""
    queue = [(root, root.name if keras.is_layer(root) else root_path)]
    found = {id(root): queue[0]}
    for module, path in queue:
        for name, child in _children_of(module):
            if child is not None and id(child) not in found:
                found[id(child)] = child, f"{path}.{name}"
                queue.append(found[id(child)])
    return found


def _children_of(module: Any) -> Iterable[tuple[str, Any]]:
    if not keras.is_layer(module):
        return private.child_modules(module)
    return [
        *((each.name, each) for each in keras.inner_layers(module)),
        *private.child_modules(module),
    ]
