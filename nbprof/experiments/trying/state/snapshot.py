"""One copy of all that a cell can change, from which every run starts."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from nbprof.errors import logged
from nbprof.experiments.trying import private
from nbprof.experiments.trying.cell import Cell
from nbprof.experiments.trying.ending import Refusal
from nbprof.experiments.trying.state import arrays, objects
from nbprof.experiments.trying.state.hazards import Hazards
from nbprof.experiments.trying.state.process import save_process
from nbprof.experiments.trying.state.reach import Reach, public_names
from nbprof.model.segments import block_bytes
from nbprof.tensors.private import overrides_disabled
from nbprof.units import size

_MOST_OF_FREE_MEMORY = 0.8
_BYTES_PER_OBJECT = 400
"""For its undo, beside the copy of its contents."""


class Snapshot:
    """Making one changes nothing, and raises a Refusal if the cell could not be undone."""

    def __init__(self, torch: Any, cell: Cell) -> None:
        self._torch, self._variables = torch, cell.variables
        reach, hazards = Reach(torch, cell.variables), Hazards(torch)
        with overrides_disabled(torch):
            values = []
            for found in reach.from_code(cell.code, leaving_out=cell.own_names):
                hazards.check(found)
                values.append(found.value)
            hazards.check_all(reach.names)
            # A function could read one of these before the cell assigns it.
            values += (found.value for found in reach.from_variables(cell.own_names))
            self.names = reach.names
            """All that the user's code mentions."""
            self._ids = set(map(id, values))
            self._storages = _storages_among(torch, values)
            self._undos = self._save(values, reach)

    def restore(self) -> None:
        """Put everything back. If a part fails, that is raised once the rest is restored."""
        errors = []
        with overrides_disabled(self._torch):
            for undo in self._undos:
                try:
                    undo()
                except Exception as error:
                    errors.append(error)
        if errors:
            raise Refusal(logged("put everything back", errors[0]))

    def has(self, value: object) -> bool:
        return id(value) in self._ids

    def gpu_bytes_held(self) -> int:
        """Count the GPU memory that the cell has let go, and that only this snapshot now keeps."""
        with overrides_disabled(self._torch):
            reach = Reach(self._torch, self._variables)
            found = reach.from_variables(public_names(self._variables))
            in_use = _storages_among(self._torch, (each.value for each in found))
        held = (each for key, each in self._storages.items() if key not in in_use)
        return sum(block_bytes(each.nbytes()) for each in held if each.device.type == "cuda")

    def _save(self, values: list[Any], reach: Reach) -> list[objects.Undo]:
        torch = self._torch
        viewed = (arrays.memory_of(each) for each in values if issubclass(type(each), np.ndarray))
        memory = {id(each): each for each in viewed if each is not None}.values()
        self._check_room(values, sum(each.nbytes for each in memory))
        savers_for: Callable[[type], list[objects.Saver]] = cache(
            lambda kind: objects.savers_for(torch, kind, reach.is_shared(kind))
        )
        undos = [save(value) for value in values for save in savers_for(type(value))]
        classes = (each for each in values if issubclass(type(each), type))
        undos += map(objects.save_class, filter(reach.is_users_class, classes))
        undos += (partial(scope.__setitem__, name, scope[name]) for scope, name in reach.globals)
        undos += map(arrays.save_array, memory)
        undos += (arrays.save_storage(torch, each) for each in self._storages.values())
        tensors = (each for each in values if issubclass(type(each), torch.Tensor))
        undos += (arrays.save_tensor(torch, each) for each in tensors)
        return [*undos, objects.save_variables(self._variables, reach.names), *save_process(torch)]

    def _check_room(self, values: list[Any], array_bytes: int) -> None:
        sized = (each for each in values if type(each) in (dict, list) or _is_a_frame(each))
        needed = array_bytes + sum(each.nbytes() for each in self._storages.values())
        needed += _BYTES_PER_OBJECT * len(values) + sum(map(_shallow_bytes, sized))
        if needed > _MOST_OF_FREE_MEMORY * (free := free_host_bytes()):
            raise Refusal(
                f"A copy of what the cell uses would take {size(needed)} of the host's memory, and "
                f"{size(free)} is free. Try it with a part of the data, or compare two profiles "
                "instead, with --against."
            )


def free_host_bytes() -> int:
    """Allow for a container's limit, which psutil does not see."""
    free = int(psutil.virtual_memory().available)
    try:
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        words = Path("/sys/fs/cgroup/memory.stat").read_text().split()
    except (OSError, ValueError):  # There is no such limit.
        return free
    used = dict(zip(words[::2], map(int, words[1::2]), strict=True))
    return min(free, limit - used["anon"] - used["shmem"])


def _storages_among(torch: Any, values: Iterable[object]) -> dict[int, Any]:
    tensors = (each for each in values if issubclass(type(each), torch.Tensor))
    storages = (storage for each in tensors for storage in arrays.storages_of(torch, each))
    return {private.storage_identity(each): each for each in storages}


def _is_a_frame(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("pandas"), "DataFrame", None)


def _shallow_bytes(value: Any) -> int:
    return int(value.memory_usage().sum()) if _is_a_frame(value) else sys.getsizeof(value)
