"""Finds every storage that Python can reach, and counts it once, under its best holder."""

from __future__ import annotations

import gc
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from nbprof.capture.backends.pytorch.storages import storages_of
from nbprof.holders.paths import Paths
from nbprof.holders.roots import Root, find_roots, namespace
from nbprof.holders.walk import Walk
from nbprof.model.holders import HeldStorage, Holder, HolderKind

_NO_NAME = "no variable (autograd graphs, libraries)"
_MOST_OTHER_HOLDERS = 8


@dataclass(frozen=True)
class Census:
    holders: list[Holder]
    holding_roots: set[str]
    """The name of every root that reaches a tensor, whether or not it is counted there."""
    was_cut_short: bool


@dataclass
class _Claim:
    rank: int
    name: str
    kind: HolderKind
    path: str
    size_bytes: int
    reached_by: dict[str, None] = field(default_factory=dict)


def take_census(torch: Any, shell: Any, error: BaseException | None = None) -> Census:
    with _collector_paused():
        roots = sorted(find_roots(shell, error), key=lambda root: _precedence(torch, root))
        boundaries = [shell, getattr(shell, "kernel", None), namespace(shell), sys.modules]
        walk = Walk(torch.Tensor, boundaries)
        walk.run(roots)
        claims = _claims(torch, walk, {root: rank for rank, root in enumerate(roots)})
        for _, _, storage in storages_of(torch, _unreached_tensors(torch, walk)):
            unnamed = _Claim(len(roots), _NO_NAME, "other", _NO_NAME, storage.size_bytes)
            claims.setdefault(storage[:2], unnamed)
    holding = {name for claim in claims.values() for name in claim.reached_by}
    return Census(_grouped(claims), holding, walk.was_cut_short)


def _precedence(torch: Any, root: Root) -> int:
    """Rank a root's claim to shared tensors, lowest first: a model beats a list or an optimizer."""
    kind = type(root.value)
    if root.kind != "variable":
        return 4
    if issubclass(kind, torch.nn.Module):
        return 0
    if issubclass(kind, torch.Tensor):
        return 1
    return 3 if issubclass(kind, torch.optim.Optimizer) else 2


def _claims(torch: Any, walk: Walk, ranks: dict[Root, int]) -> dict[tuple[str, int], _Claim]:
    paths = Paths()
    claims: dict[tuple[str, int], _Claim] = {}
    for tensor, suffix, storage in storages_of(torch, walk.tensors):
        chain = walk.chain(tensor)
        roots = walk.roots_of(chain)
        owner = min(roots, key=ranks.__getitem__)
        earlier = claims.get(storage[:2])
        if earlier is None or ranks[owner] < earlier.rank:
            path = paths.of(owner.name, chain) + suffix if owner is roots[0] else owner.name
            reached_by = earlier.reached_by if earlier else {}
            claims[storage[:2]] = _Claim(
                ranks[owner], owner.name, owner.kind, path, storage.size_bytes, reached_by
            )
        claims[storage[:2]].reached_by.update(dict.fromkeys(root.name for root in roots))
    return claims


def _unreached_tensors(torch: Any, walk: Walk) -> list[object]:
    """Find tensors that no root reaches: in autograd graphs, caches, frames or garbage."""
    reached = set(map(id, walk.tensors))
    kinds = set(map(id, _with_subclasses(torch.Tensor)))
    return [o for o in gc.get_objects() if id(type(o)) in kinds and id(o) not in reached]


def _with_subclasses(kind: type) -> Iterator[type]:
    yield kind
    subclasses: list[type] = type.__subclasses__(kind)
    for subclass in subclasses:
        yield from _with_subclasses(subclass)


def _grouped(claims: dict[tuple[str, int], _Claim]) -> list[Holder]:
    groups: dict[tuple[str, HolderKind, str], list[HeldStorage]] = defaultdict(list)
    for (device, _), claim in claims.items():
        others = [name for name in claim.reached_by if name != claim.name]
        held = HeldStorage(claim.path, claim.size_bytes, tuple(others[:_MOST_OTHER_HOLDERS]))
        groups[claim.name, claim.kind, device].append(held)
    holders = [
        Holder(*key, sum(s.bytes for s in held), tuple(sorted(held, key=lambda s: -s.bytes)))
        for key, held in groups.items()
    ]
    return sorted(holders, key=lambda holder: -holder.bytes)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would rescan the heap and could run users' finalisers."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
