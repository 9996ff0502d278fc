"""Finds every storage that Python can reach, all who hold it, and the best one to name it after."""

from __future__ import annotations

import gc
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from nbprof.model.holders import HeldStorage, Holder, HolderKind
from nbprof.tensors import private
from nbprof.tensors.garbage import find_garbage
from nbprof.tensors.paths import Paths
from nbprof.tensors.roots import Root, boundaries, find_roots
from nbprof.tensors.storages import Storage, instances_of, storages_of
from nbprof.tensors.stores import find_stores
from nbprof.tensors.walk import Walk

GARBAGE = "garbage awaiting collection"
UNSORTED = "no variable (garbage, libraries or running code)"
"""Stands for the next too, if there was no time to look for garbage."""

_NO_NAME = "no variable (libraries, running code)"
_SEARCH_SECONDS = 2.5
"""Of CPU time, so that a busy machine gives the same answer.

Summing up what was found takes up to half as long again.
"""
_MOST_OTHER_HOLDERS = 8
_MODEL_RANK, _TENSOR_RANK, _OTHER_RANK, _OPTIMIZER_RANK, _OUTPUT_RANK, _GARBAGE_RANK = range(6)
_MOST_SLICE_SHARE = 0.01


class Name(NamedTuple):
    """A root or a store, without its value."""

    name: str
    kind: HolderKind
    rank: int
    """Its claim to shared tensors, lowest first: a model beats a list or an optimizer."""
    root: str = ""
    """The root from which the search found it."""
    module: str = ""
    """What must be imported before the name can be written."""
    is_store: bool = False
    within: tuple[str, ...] = ()
    """For a store, the holders that lead to it."""

    @property
    def is_tensor(self) -> bool:
        return self.rank == _TENSOR_RANK

    @property
    def is_optimizer(self) -> bool:
        return self.rank == _OPTIMIZER_RANK

    @property
    def is_container(self) -> bool:
        return self.is_store and not self.is_tensor


class Claim(NamedTuple):
    storage: Storage
    owner: Name
    path: str
    holders: tuple[Name, ...]
    """Every name that keeps it alive, the owner first."""
    direct: frozenset[Name] = frozenset()
    """Those that do so with no graph in between."""
    in_graph: bool = False
    is_weight: bool = False
    is_mostly_unused: bool = False
    """Whether only small slices of it are held, as by `output[0, 0]`."""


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
        for storage, owner, path, names, _, in_graph, *_ in self.claims:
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
    unnamed = Name(_NO_NAME, "other", 0)
    with collector_paused():
        deadline = time.thread_time() + _SEARCH_SECONDS
        roots = sorted(find_roots(shell, error), key=lambda root: _rank(torch, root))
        with closing(Walk(torch, boundaries(shell), deadline)) as walk:
            walk.search_objects(roots)
            if unreached := _unreached_storages(torch, walk):
                if (garbage := _garbage(torch, deadline)) is None:
                    unnamed = unnamed._replace(name=UNSORTED)
                roots.append(Root(GARBAGE, "garbage", garbage))
                walk.search_objects(roots[-1:])
            claims = _claims_with_graphs(torch, walk)
        for storage in unreached:
            claims.setdefault(storage[:2], Claim(storage, unnamed, unnamed.name, (unnamed,)))
        gaps = walk.was_cut_short, walk.graphs.met_backward, walk.graphs.met_deep_graph
        census = Census(list(claims.values()), *gaps)
        del walk, claims  # Before the collector resumes, and would scan them.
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


def _rank(torch: Any, root: Root) -> int:
    kind = type(root.value)
    if root.kind != "variable":
        return _GARBAGE_RANK if root.kind == "garbage" else _OUTPUT_RANK
    if issubclass(kind, torch.nn.Module):
        return _MODEL_RANK
    if issubclass(kind, torch.Tensor):
        return _TENSOR_RANK
    return _OPTIMIZER_RANK if issubclass(kind, torch.optim.Optimizer) else _OTHER_RANK


def _claims_with_graphs(torch: Any, walk: Walk) -> dict[tuple[str, int], Claim]:
    """Finish the walk, and charge each storage to a root or a store."""
    paths = Paths(walk)
    stores = find_stores(torch, walk, paths)
    holders = {
        at: Name(r.name, r.kind, _rank(torch, r), r.name, r.module) for at, r in walk.roots.items()
    }
    for at, (name, root, is_container) in stores.items():
        rank = _OTHER_RANK if is_container else _TENSOR_RANK
        holders[at] = Name(name, root.kind, rank, root.name, root.module, is_store=True)
    names = [*{name.name: name for name in holders.values()}.values()]
    index = {name.name: number for number, name in enumerate(names)}
    bits = {at: 1 << index[name.name] for at, name in holders.items()}
    # Emptying a store frees its tensors, whoever else has the store. A local one is not emptied.
    barriers = {at for at, store in stores.items() if store.root.kind == "variable"}
    direct, stopped = walk.reachers(bits, barriers)
    for at in barriers:
        within = tuple(names[bit].name for bit in _set_bits(stopped[at]))
        names[index[holders[at].name]] = holders[at]._replace(within=within)
    walk.search_graphs()
    return _claims(torch, walk, names, direct, walk.reachers(bits, barriers)[0], paths)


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
    def ranked(bits: int, direct: int) -> tuple[tuple[Name, ...], frozenset[Name]]:
        """Put a variable first, if possible a direct one, else the one with the largest graphs."""

        def order(bit: int) -> tuple[bool, bool, bool, int]:
            name, in_graph = names[bit], not direct >> bit & 1
            is_hidden = name.kind != "variable"
            rank = -reached_bytes[bit] if in_graph else name.rank
            return is_hidden, is_hidden and not name.is_store, in_graph, rank

        chosen = tuple(names[bit] for bit in sorted(_set_bits(bits), key=order))
        return chosen, frozenset(names[bit] for bit in _set_bits(direct))

    claims = {}
    for key, indices in views.items():
        holders, held_directly = ranked(held_bits[key], direct_bits[key])
        found, owner = [walk.storages[index] for index in indices], holders[0]
        in_graph, storage = owner not in held_directly, found[0][2]
        known = (p + suffix for at, suffix, _ in found if (p := paths.from_root(owner.root, at)))
        is_weight = any(issubclass(type(walk.objects[at]), torch.nn.Parameter) for at, *_ in found)
        path = next(known, owner.name + ", through its graph" * in_graph)
        is_mostly_unused = owner.is_container and not in_graph and _is_sliced(torch, walk, found)
        facts = in_graph, is_weight, is_mostly_unused
        claims[key] = Claim(storage, owner, path, holders, held_directly, *facts)
    return claims


def _is_sliced(torch: Any, walk: Walk, views: Sequence[tuple[int, str, Storage]]) -> bool:
    with private.overrides_disabled(torch):
        count = sum(private.tensor_base(torch).numel(walk.objects[at]) for at, *_ in views)
    storage = views[0][2]
    return bool(count * storage.element_bytes < _MOST_SLICE_SHARE * storage.size_bytes)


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
