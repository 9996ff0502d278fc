"""Finding what the garbage collector would free, without letting it.

A real collection, even one that frees nothing, runs finalizers and clears weak references.
"""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Iterable
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from nbprof.tensors.storages import objects_of_types, subclasses


def find_garbage(deadline: float) -> list[object] | None:
    """List the objects that only cycles keep alive, or return None if time runs out.

    This is the collector's own method. An object with more references than the heap accounts for
    is held from outside the heap, and what none of those leads to is garbage.
    """
    # Modules count as outside. On Python 3.12, listing what `_asyncio` refers to corrupts it.
    kinds = {id(kind) for kind in subclasses(object)} - {*map(id, subclasses(ModuleType))}
    objects = objects_of_types((kinds - {id(tuple)}).__contains__)
    objects += _tuples_in(objects)
    return _unreachable(objects, deadline)


def _tuples_in(holders: list[object]) -> list[object]:
    """List the tuples that objects lead to. Another thread may still be building any other."""
    found: dict[int, object] = {}
    while holders:
        tracked = filter(gc.is_tracked, gc.get_referents(*holders))
        new = {id(each): each for each in tracked if type(each) is tuple and id(each) not in found}
        found |= new
        holders = [*new.values()]
    return [*found.values()]


def _unreachable(objects: list[object], deadline: float) -> list[object] | None:
    ids = _ids(objects)
    order = np.argsort(ids)
    sorted_ids = ids[order]

    def referents(holders: Iterable[object]) -> NDArray[np.intp]:
        wanted = _ids([*filter(gc.is_tracked, gc.get_referents(*holders))])
        at = np.searchsorted(sorted_ids, wanted).clip(max=len(ids) - 1)
        found: NDArray[np.intp] = order[at[sorted_ids[at] == wanted]]
        return found

    our_own = next(map(sys.getrefcount, [[]]))  # The list's reference, and the call's.
    counts = np.fromiter(map(sys.getrefcount, objects), np.int64, len(objects)) - our_own
    is_live = counts > np.bincount(referents(objects), minlength=len(objects))
    frontier = np.flatnonzero(is_live)
    while len(frontier):
        if time.thread_time() > deadline:
            return None
        reached = referents(map(objects.__getitem__, frontier.tolist()))
        frontier = np.unique(reached[~is_live[reached]])
        is_live[frontier] = True
    return [objects[position] for position in np.flatnonzero(~is_live).tolist()]


def _ids(objects: list[object]) -> NDArray[np.uintp]:
    return np.fromiter(map(id, objects), np.uintp, len(objects))
