"""Works out what deleting some names would free, and which to delete."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from nbprof.analysis import fragmentation
from nbprof.holders.census import Census, Claim, Name
from nbprof.holders.failed_code import NamesInUse
from nbprof.holders.roots import TRACEBACK
from nbprof.model.holders import Cleanup, Holder
from nbprof.model.segments import FailedAllocation, Segment

Group = frozenset[Name]
"""The variables that hold a storage. It stays until all of them are deleted."""

_LEAST_GROUP_SHARE = 0.02
_MOST_NAMES = 12


class Planner:
    """Every plan ends with a release, since errors, outputs and cycles often hold the same."""

    def __init__(
        self,
        census: Census,
        keepers: Sequence[Holder],
        segments: Sequence[Segment],
        in_notebook: bool,
    ) -> None:
        """`keepers` are the holders of large graphs."""
        self._segments, self._in_notebook = segments, in_notebook
        self._block_bytes = {b.address: b.size_bytes for each in segments for b in each.blocks}
        released = ("output", "traceback", "garbage") if in_notebook else ("garbage",)
        by_holders: dict[tuple[Name, ...], list[Claim]] = {}
        for claim in census.claims:
            by_holders.setdefault(claim.holders, []).append(claim)
        self._claims: dict[Group, list[Claim]] = {}
        for holders, claims in by_holders.items():
            group = frozenset(name for name in holders if name.kind not in released)
            if all(name.kind == "variable" for name in group):
                self._claims.setdefault(group, []).extend(claims)
        self._weight_owners = {c.owner for c in census.claims if c.is_weight and not c.in_graph}
        self._keepers = {holder.name for holder in keepers if holder.kind == "variable"}

    def freed_bytes(self, deleted: Collection[Name] = ()) -> int:
        """Count whole blocks where they are known, as the allocator does."""
        storages = (claim.storage for claim in self._freed(deleted))
        return sum(self._block_bytes.get(each.address, each.size_bytes) for each in storages)

    def for_graphs(self) -> Cleanup | None:
        names = self._graph_holders()
        return self._cleanup(names, None) if names else None

    def for_failure(self, failure: FailedAllocation, in_use: NamesInUse) -> Cleanup:
        """Delete the kept graphs, then as little else as lets the code get past the request.

        If nothing would, settle for room for the request alone. Of the names that the code needs,
        only containers are considered.
        """
        least, groups = self._graph_holders(), self._candidates(failure, in_use)

        def fits(names: Collection[Name]) -> bool:
            return bool(self._fits(failure, names))

        def gets_past(names: Collection[Name]) -> bool:
            return fits(names) and not self._rebuilt_bytes(failure, names)

        for is_enough in (gets_past, fits):
            if (names := _fewest(least, groups, is_enough)) is not None:
                used = (n.name for n in names if n.name in in_use.in_cell and n not in least)
                return replace(
                    self._cleanup(names, True),
                    rebuilt_bytes=self._rebuilt_bytes(failure, names),
                    still_used=tuple(used),
                )
        return self._cleanup(least, self._fits(failure, least))

    def _rebuilt_bytes(self, failure: FailedAllocation, deleted: Collection[Name]) -> int:
        """Sum what the code had built, if with that the request would still not fit."""
        allocated_bytes = sum(s.size_bytes - s.free_bytes for s in self._segments)
        unwound_bytes = max(0, (failure.allocated_bytes or 0) - allocated_bytes)
        own = (c.storage for c in self._freed(()) if c.owner.name == TRACEBACK)
        held_bytes = sum(self._block_bytes.get(each.address, each.size_bytes) for each in own)
        room = (failure.cached_bytes or 0) + (failure.unreserved_bytes or 0)
        room += self.freed_bytes(deleted) - held_bytes
        return unwound_bytes + held_bytes if room < (failure.asked_bytes or 0) else 0

    def _freed(self, deleted: Collection[Name]) -> Iterator[Claim]:
        gone = frozenset(deleted)
        return (c for group, claims in self._claims.items() if group <= gone for c in claims)

    def _fits(self, failure: FailedAllocation, deleted: Collection[Name]) -> bool | None:
        freed = {claim.storage.address for claim in self._freed(deleted)}
        return fragmentation.would_fit(failure, self._segments, freed)

    def _graph_holders(self) -> list[Name]:
        """List the variables that keep much in graphs, but never one that also holds a model."""
        sizes = Counter[Group]()
        for group, claims in self._claims.items():
            if group.isdisjoint(self._weight_owners):
                kept = (c for c in claims if c.in_graph and c.owner.name in self._keepers)
                sizes[group] = sum(claim.storage.size_bytes for claim in kept)
        least_bytes = _LEAST_GROUP_SHARE * sizes.total()
        names = {name for group in sizes if sizes[group] > least_bytes for name in group}
        return sorted(names, key=lambda name: (name.name not in self._keepers, name))[:_MOST_NAMES]

    def _candidates(self, failure: FailedAllocation, in_use: NamesInUse) -> list[Group]:
        """Order the groups by the room that they would make, leaving those in use for last."""
        pins = fragmentation.pins(self._segments) if fragmentation.is_fragmented(failure) else []
        pinned = {pin.holder: pin.pinned_bytes for pin in pins}

        def is_needed(name: Name) -> bool:
            return name.name in in_use.needed and (name in self._weight_owners or name.is_tensor)

        def order(group: Group) -> tuple[bool, bool, int, int]:
            size_bytes = sum(claim.storage.size_bytes for claim in self._claims[group])
            is_used = any(name.name in in_use.in_cell for name in group)
            stays = not any(name.name in in_use.replaced for name in group)
            return is_used, stays, -sum(pinned.get(name.name, 0) for name in group), -size_bytes

        groups = (group for group in self._claims if group and not any(map(is_needed, group)))
        return sorted(groups, key=order)[:_MOST_NAMES]

    def _cleanup(self, names: Sequence[Name], is_enough: bool | None) -> Cleanup:
        code = [f"import {module}" for module in dict.fromkeys(n.module for n in names) if module]
        if own := [name.name for name in names if "." not in name.name]:
            code.append(f"del {', '.join(own)}")
        # The code of a class or a module counts on its attributes to exist.
        shared = (name for name in names if "." in name.name)
        code += [name.name + (".clear()" if name.is_container else " = None") for name in shared]
        freed_bytes = self.freed_bytes(names)
        if freed_bytes:
            has_host = any(claim.storage.device == "cpu" for claim in self._freed(names))
            release = f"%gpumemory --release{' --cpu' if has_host else ''}"
            code.append(release if self._in_notebook else "import gc; gc.collect()")
        return Cleanup(tuple(code), freed_bytes, is_enough)


def _fewest(
    least: list[Name], groups: Sequence[Group], is_enough: Callable[[Collection[Name]], bool]
) -> list[Name] | None:
    """Add groups in order until they are enough, then take out the names that add nothing."""
    names = least
    for group in groups:
        if is_enough(names):
            break
        if len(more := [*dict.fromkeys((*names, *sorted(group)))]) <= _MOST_NAMES:
            names = more
    if not is_enough(names):
        return None
    for name in [name for name in names if name not in least]:
        if is_enough(fewer := [other for other in names if other != name]):
            names = fewer
    return names
