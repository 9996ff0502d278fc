"""Finds where results pile up inside a variable, such as the list `model.val_losses`.

Such a store is a holder in its own right, because it can be emptied without losing the rest.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from nbprof.tensors import private
from nbprof.tensors.paths import Paths
from nbprof.tensors.roots import Root
from nbprof.tensors.walk import Walk

_SEQUENCES = {*map(id, (list, deque, set))}
_MAPPINGS = {*map(id, (dict, defaultdict, OrderedDict))}
_MOST_KEYS_OF_A_RECORD = 16
"""So few keys are the fields of a record, which must stay: `history["loss"]` is the store."""
_MOST_STORES = 100


class Store(NamedTuple):
    """A container of tensors, or a tensor with a graph that is in none."""

    name: str
    """An expression, unless it is a local variable in a traceback."""
    root: Root
    """Where the search found it."""
    is_container: bool


def find_stores(torch: Any, walk: Walk, paths: Paths) -> dict[int, Store]:
    """Give the stores by their positions in a walk that has not yet entered graphs."""
    variables = {
        id(root.value): root for root in reversed(walk.roots.values()) if root.kind == "variable"
    }
    stores = {}
    for position, count in sorted(_candidates(torch, walk), key=lambda c: -c[1])[:_MOST_STORES]:
        value, root = walk.objects[position], paths.root_of(position)
        is_container = id(type(value)) in _SEQUENCES | _MAPPINGS
        if id(value) in variables:
            name = variables[id(value)].name if is_container else None
        elif is_container and count == 1:
            name = None
        elif root.kind == "traceback":
            name = _local_name(walk, paths, position) if is_container else None
        else:
            name = paths.expression(position) if root.kind == "variable" else None
        if name and not name.endswith(private.BUFFERS):
            stores[position] = Store(name, root, is_container)
    return stores


def _candidates(torch: Any, walk: Walk) -> Iterator[tuple[int, int]]:
    """For each tensor, choose the container on its path that has the most entries like it."""
    objects, parents = walk.objects, walk.parents
    tensors = {at for at, suffix, _ in walk.storages if not suffix}
    tensors = {at for at in tensors if not issubclass(type(objects[at]), torch.nn.Parameter)}
    entries: dict[int, list[int]] = {}
    """Of each object, the children that lead to tensors."""
    for position in tensors:
        is_new = position not in entries
        entries.setdefault(position, [])
        while is_new and position not in walk.roots:
            is_new = parents[position] not in entries
            entries.setdefault(parents[position], []).append(position)
            position = parents[position]

    best: dict[int, tuple[float, int | None]] = {}
    for position in sorted(entries):
        kind, children = type(objects[position]), entries[position]
        best[position] = best.get(parents[position], (0, None))
        is_alike = len({id(type(objects[child])) for child in children}) == 1
        if issubclass(kind, torch.optim.Optimizer):
            best[position] = float("inf"), None  # Its state is no store, nor is it part of one.
        elif issubclass(kind, torch.nn.Module):
            best[position] = 0, None
        elif is_alike and id(kind) in _SEQUENCES | _MAPPINGS:
            is_record = id(kind) in _MAPPINGS and len(children) <= _MOST_KEYS_OF_A_RECORD
            score = 0.5 if is_record else len(children)
            if score >= best[position][0] and not walk.is_attribute_dict(position):
                best[position] = score, position

    chosen = {position: best[position][1] for position in tensors}
    yield from ((at, len(entries[at])) for at in {*chosen.values()} if at is not None)
    for position, container in chosen.items():
        if container is None or len(entries[container]) == 1:
            tensor = objects[position]
            if walk.has_graph(tensor) and not private.is_view(torch, tensor):
                yield position, 1


def _local_name(walk: Walk, paths: Paths, position: int) -> str | None:
    """Name a function's local container. What a model's forward pass collects, it needs."""
    frame: Any = walk.objects[walk.parents[position]]
    if type(frame) is not FrameType or not (name := paths.local_name(position)):
        return None
    function = frame.f_code.co_name
    while frame and frame.f_code.co_name != private.MODULE_CALL_NAME:
        frame = frame.f_back
    return None if frame else f"{function}()'s local {name}"
