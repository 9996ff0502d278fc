"""Noting which storages are weights, gradients and optimizer state, to split the peak by them."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nbprof import clock
from nbprof.capture.backends.pytorch import private
from nbprof.capture.backends.pytorch.module_names import ModuleNames, descendants
from nbprof.capture.lines.interrupts import is_from_a_signal_handler
from nbprof.errors import Faults
from nbprof.model.markers import TensorRole
from nbprof.tensors.storages import instances_of, storages_of

if TYPE_CHECKING:
    from nbprof.model.trace import Trace

_MOST_LOOKS = 200


class KnownStorageLog:
    """Keeps addresses only, and runs none of the user's code.

    The heap is searched when tracing starts and stops. A model or optimizer that lives only in
    between is seen at its first call or step.
    """

    def __init__(self, torch: Any, module_names: ModuleNames, faults: Faults) -> None:
        self._torch, self._module_names, self._faults = torch, module_names, faults
        self._rows: list[tuple[int, str, int, int, TensorRole, int, str | None]] = []
        self._seen: dict[int, weakref.ref[Any]] = {}
        self._owners: dict[int, str | None] = {}
        """The name of each weight's module, by the weight's id."""
        self._looks = 0
        self._has_failed = False

    def look_everywhere(self) -> None:
        nn, optim = self._torch.nn, self._torch.optim
        with self._guarded():
            found = instances_of(nn.Module, nn.Parameter, optim.Optimizer)
            self._module_names.name_variables()
            self._owners.clear()
            self._note_modules(each for each in found if issubclass(type(each), nn.Module))
            parameters = (each for each in found if issubclass(type(each), nn.Parameter))
            self._note_weights(each for each in parameters if id(each) not in self._owners)
            for optimizer in (each for each in found if issubclass(type(each), optim.Optimizer)):
                self._note_optimizer(optimizer)

    def see_model(self, model: Any) -> None:
        if self._is_new(model):
            with self._guarded():
                self._note_modules(module for module, _ in descendants(model, "").values())

    def see_optimizer(self, optimizer: Any) -> None:
        if self._is_new(optimizer):
            with self._guarded():
                self._note_optimizer(optimizer)

    def added_to(self, trace: Trace) -> Trace:
        import numpy as np

        from nbprof.model.allocations import KnownStorages
        from nbprof.model.columns import NONE

        if self._has_failed:
            return trace
        index = {name: number for number, name in enumerate(trace.strings)}
        strings = list(trace.strings)
        for name in filter(None, dict.fromkeys(row[-1] for row in self._rows)):
            if name not in index:
                index[name] = len(strings)
                strings.append(name)
        rows = [
            (
                time_ns,
                int(device.partition(":")[2] or NONE),
                *figures,
                index[name] if name else NONE,
            )
            for time_ns, device, *figures, name in self._rows
        ]
        known_storages = KnownStorages(*np.array(rows, np.int64).reshape(-1, 7).T)
        return replace(trace.with_memory(known_storages=known_storages), strings=tuple(strings))

    def _is_new(self, owner: Any) -> bool:
        known = self._seen.get(id(owner))
        if (known and known() is owner) or self._looks >= _MOST_LOOKS:
            return False
        self._seen[id(owner)] = weakref.ref(owner)
        self._looks += 1
        return True

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Give up the split on any fault. This runs inside the user's calls."""
        try:
            yield
        except Exception as fault:
            if is_from_a_signal_handler(fault):
                raise
            self._faults.add("tell weights, gradients and optimizer state apart", fault)
            self._has_failed = True

    def _note_modules(self, modules: Iterable[Any]) -> None:
        for module in modules:
            weights = private.own_weights(module)
            self._owners.update(dict.fromkeys(map(id, weights), self._module_names.known(module)))
            self._note_weights(weights)

    def _note_optimizer(self, optimizer: Any) -> None:
        for weight, state in private.optimizer_state(optimizer):
            if id(weight) not in self._owners:
                self._note_weights([weight])
            self._note(state, TensorRole.OPTIMIZER_STATE, self._owners.get(id(weight)))

    def _note_weights(self, weights: Iterable[object]) -> None:
        for weight in weights:
            self._note([weight], TensorRole.WEIGHT, self._owners.get(id(weight)))

    def _note(self, values: Iterable[object], role: TensorRole, module: str | None) -> None:
        tensors = [each for each in values if issubclass(type(each), self._torch.Tensor)]
        now_ns = clock.now_ns()
        for _, suffix, storage in storages_of(self._torch, tensors):
            device, address, size_bytes, element_bytes = storage
            own_role = TensorRole.GRADIENT if suffix else role
            self._rows.append(
                (now_ns, device, address, size_bytes, own_role, element_bytes, module)
            )
