"""Finds every storage that Python can reach, all who hold it, and the best one to name it after."""

from __future__ import annotations

import gc
import sys
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from nbprof.capture.backends.pytorch.storages import Storage, instances_of, storages_of
from nbprof.holders.garbage import find_garbage
from nbprof.holders.paths import IN_CLOSURE, Paths
from nbprof.holders.roots import Root, find_roots, namespace
from nbprof.holders.walk import Walk
from nbprof.model.holders import HeldStorage, Holder, HolderKind

GARBAGE = "garbage awaiting collection"
UNSORTED = "no variable (garbage, libraries or running code)"
"""Stands for the next too, if there was no time to look for garbage."""

_NO_NAME = "no variable (libraries, running code)"
_SEARCH_SECONDS = 2.5
"""Of CPU time, so that a busy machine gives the same answer.

Summing up what was found takes up to half as long again.
"""
_MOST_OTHER_HOLDERS = 8
_TENSOR_RANK = 1


class Name(NamedTuple):
    """A root, without its value."""

    name: str
    kind: HolderKind
    rank: int
    """Its claim to shared tensors, lowest first: a model beats a list or an optimizer."""
    module: str = ""
    """What must be imported before the name can be written."""
    is_container: bool = False

    @property
    def is_tensor(self) -> bool:
        return self.rank == _TENSOR_RANK


class Claim(NamedTuple):
    storage: Storage
    owner: Name
    path: str
    holders: tuple[Name, ...]
    """Every name that keeps it alive, the owner first."""
    in_graph: bool = False
    is_weight: bool = False


@dataclass(frozen=True)
class Census:
    claims: list[Claim]
    was_cut_short: bool = False
    met_backward: bool = False
    met_deep_graph: bool = False

    def on(self, is_wanted: Callable[[str], bool]) -> Census:
        """Keep the storages on some devices."""
        return replace(self, claims=[c for c in self.claims if is_wanted(c.storage.device)])

    def holders(self) -> list[Holder]:
        groups: dict[tuple[str, HolderKind, str], list[HeldStorage]] = defaultdict(list)
        others = cache(lambda names: tuple(n.name for n in names[1 : 1 + _MOST_OTHER_HOLDERS]))
        for storage, owner, path, names, in_graph, _ in self.claims:
            held = HeldStorage(path, storage.size_bytes, others(names), in_graph)
            groups[owner.name, owner.kind, storage.device].append(held)
        holders = [
            Holder(
                *key,
                bytes=sum(each.bytes for each in held),
                storages=tuple(sorted(held, key=lambda each: -each.bytes)),
                graph_bytes=sum(each.bytes for each in held if each.in_graph),
            )
            for key, held in groups.items()
        ]
        return sorted(holders, key=lambda holder: -holder.bytes)


def take_census(torch: Any, shell: Any, error: BaseException | None = None) -> Census:
    deadline = time.thread_time() + _SEARCH_SECONDS
    boundaries = [shell, getattr(shell, "kernel", None), namespace(shell), sys.modules]
    unnamed = Name(_NO_NAME, "other", 0)
    with collector_paused():
        roots = sorted(find_roots(shell, error), key=lambda root: _rank(torch, root))
        with closing(Walk(torch, boundaries, deadline)) as walk:
            walk.search_objects(roots)
            if unreached := _unreached_storages(torch, walk):
                if (garbage := _garbage(torch, deadline)) is None:
                    unnamed = unnamed._replace(name=UNSORTED)
                roots.append(Root(GARBAGE, "garbage", garbage))
                walk.search_objects(roots[-1:])
            names = {r.name: _name_of(torch, r) for r in roots}
            bits = {name: 1 << index for index, name in enumerate(names)}
            direct, first_in_graph = walk.reachers(bits), len(walk.objects)
            walk.search_graphs()
            paths = Paths(walk, first_in_graph)
            claims = _claims(torch, walk, [*names.values()], direct, walk.reachers(bits), paths)
        for storage in unreached:
            claims.setdefault(storage[:2], Claim(storage, unnamed, unnamed.name, (unnamed,)))
        gaps = walk.was_cut_short, walk.graphs.met_backward, walk.graphs.met_deep_graph
        census = Census(list(claims.values()), *gaps)
        del walk, paths, claims  # Before the collector resumes, and would scan them.
    return census


def _unreached_storages(torch: Any, walk: Walk) -> list[Storage]:
    """Find the memory of the other tensors: those in graphs, libraries, frames or garbage."""
    tensors = (each for each in instances_of(torch.Tensor) if not walk.has_reached(each))
    reached = {storage[:2] for _, _, storage in walk.storages}
    return [storage for _, _, storage in storages_of(torch, tensors) if storage[:2] not in reached]


def _garbage(torch: Any, deadline: float) -> list[object] | None:
    """List the tensors that garbage refers to. The rest of it may lead anywhere."""
    if (garbage := find_garbage(deadline)) is None:
        return None
    referents = gc.get_referents(*garbage)
    return [each for each in (*garbage, *referents) if issubclass(type(each), torch.Tensor)]


def _name_of(torch: Any, root: Root) -> Name:
    is_container = issubclass(type(root.value), (list, dict, set, deque))
    return Name(root.name, root.kind, _rank(torch, root), root.module, is_container)


def _rank(torch: Any, root: Root) -> int:
    kind = type(root.value)
    if root.kind != "variable":
        return 5 if root.kind == "garbage" else 4
    if issubclass(kind, torch.nn.Module):
        return 0
    if issubclass(kind, torch.Tensor):
        return _TENSOR_RANK
    return 3 if issubclass(kind, torch.optim.Optimizer) else 2


def _claims(
    torch: Any,
    walk: Walk,
    names: Sequence[Name],
    direct: Sequence[int],
    reachers: Sequence[int],
    paths: Paths,
) -> dict[tuple[str, int], Claim]:
    """Join the tensors that share a storage.

    For each of the walk's storages, `reachers` has a bit for each name that keeps it alive, and
    `direct` for each that does so with no graph in between.
    """
    views: dict[tuple[str, int], list[int]] = defaultdict(list)
    held_bits, direct_bits = Counter[tuple[str, int]](), Counter[tuple[str, int]]()
    for index, (_, _, storage) in enumerate(walk.storages):
        views[key := storage[:2]].append(index)
        held_bits[key] |= reachers[index]
        if index < len(direct):
            direct_bits[key] |= direct[index]
    bytes_by_bits = Counter[int]()
    for key, indices in views.items():
        bytes_by_bits[held_bits[key]] += walk.storages[indices[0]][2].size_bytes
    reached_bytes = Counter[int]()
    for bits, size_bytes in bytes_by_bits.items():
        reached_bytes.update(dict.fromkeys(_set_bits(bits), size_bytes))

    @cache
    def ranked(bits: int, direct: int) -> tuple[tuple[Name, ...], bool]:
        """Put a variable first, if possible a direct one, else the one with the largest graphs."""

        def order(bit: int) -> tuple[bool, bool, int]:
            name, in_graph = names[bit], not direct >> bit & 1
            return name.kind != "variable", in_graph, -reached_bytes[bit] if in_graph else name.rank

        chosen = sorted(_set_bits(bits), key=order)
        return tuple(names[bit] for bit in chosen), order(chosen[0])[1]

    claims = {}
    for key, indices in views.items():
        holders, in_graph = ranked(held_bits[key], direct_bits[key])
        found, owner = [walk.storages[index] for index in indices], holders[0]
        known = (p + suffix for at, suffix, _ in found if (p := paths.from_root(owner.name, at)))
        is_weight = any(issubclass(type(walk.objects[at]), torch.nn.Parameter) for at, *_ in found)
        path = next(known, owner.name + ", through its graph" * in_graph)
        # What a model's hook collects belongs to the list that it fills, if that has a name.
        if IN_CLOSURE in path and (owner := next(filter(_is_list, holders), owner)) != holders[0]:
            holders = (owner, *(each for each in holders if each != owner))
        claims[key] = Claim(found[0][2], owner, path, holders, in_graph, is_weight)
    return claims


def _is_list(name: Name) -> bool:
    return name.is_container and name.kind == "variable"


def _set_bits(bits: int) -> Iterator[int]:
    while bits:
        yield (lowest := bits & -bits).bit_length() - 1
        bits ^= lowest


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would rescan the heap and could run users' finalisers."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
