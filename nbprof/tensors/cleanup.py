"""Works out what letting go of some holders would free, and the code that costs the user least."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from nbprof import fragmentation
from nbprof.model.holders import TRACEBACK, Cleanup, Holder
from nbprof.model.segments import FailedAllocation, Segment
from nbprof.tensors.census import Census, Claim, Name
from nbprof.tensors.failed_code import FailedCode, last_name
from nbprof.tensors.paths import is_expression

_LEAST_GRAPH_SHARE = 0.02
_MOST_GROUPS = 12
_STATE_KEYS = ("weight']", "exp_avg']", "momentum_buffer']")
_LEAST_BATCH_SHARE = 0.1
"""A smaller batch is no answer for a pass that needs less of the device than this."""


class Step(NamedTuple):
    """One statement, which lets go of a holder or only of its autograd graph."""

    holder: Name
    detaches: bool = False


Group = frozenset[Step]
"""What holds a storage. It stays until all the steps are taken."""


class Planner:
    """Every plan ends with a release, since errors, outputs and cycles often hold the same."""

    def __init__(
        self,
        census: Census,
        keepers: Sequence[Holder],
        segments: Sequence[Segment],
        code: FailedCode,
        in_notebook: bool,
    ) -> None:
        """`keepers` are the holders of large graphs."""
        self._segments, self._code, self._in_notebook = segments, code, in_notebook
        self._keepers = {holder.name for holder in keepers}
        self._block_bytes = {b.address: b.size_bytes for each in segments for b in each.blocks}
        self._weight_owners = {c.owner for c in census.claims if c.is_weight and not c.in_graph}
        self._with_weights = {name for c in census.claims if c.is_weight for name in c.direct}
        self._with_copies = _with_copies_of_weights(census.claims)
        self._slice_owners = {c.owner for c in census.claims if c.is_mostly_unused}
        self._all = census.claims
        released = ("output", "traceback", "garbage") if in_notebook else ("garbage",)
        by_holders: dict[tuple[tuple[Name, ...], frozenset[Name]], list[Claim]] = {}
        for claim in census.claims:
            by_holders.setdefault((claim.holders, claim.direct), []).append(claim)
        self._claims: dict[Group, list[Claim]] = {}
        for (holders, direct), claims in by_holders.items():
            kept = (name for name in holders if name.kind not in released)
            group = frozenset(Step(name, name.is_tensor and name not in direct) for name in kept)
            if all(map(_statement, group)):
                self._claims.setdefault(group, []).extend(claims)

    def freed_bytes(self) -> int:
        """Sum what a release alone would free."""
        return self._bytes(self._freed(()))

    def own_bytes(self, failure: FailedAllocation) -> int:
        """Sum what the code had built for itself when it failed, weights aside."""
        own = (claim for claim in self._all if self._is_own(claim) and not claim.is_weight)
        return self._bytes(own) + fragmentation.freed_since_bytes(failure, self._segments)

    def for_graphs(self) -> Cleanup | None:
        steps = self._for_kept_graphs()
        return self._cleanup(steps) if steps else None

    def for_failure(self, failure: FailedAllocation) -> Cleanup:
        """Free the kept graphs, then as little else as lets the code get past the request.

        Data and weights go last, and not at all where a smaller batch would help.
        """
        least, groups = self._for_kept_graphs(), self._in_order()
        if fragmentation.is_too_large(failure) and failure.in_model:
            return self._cleanup(least, False)
        needed_bytes = (failure.own_bytes or 0) + (failure.asked_bytes or 0)
        if fragmentation.is_too_large(failure) or (
            failure.in_model and needed_bytes >= _LEAST_BATCH_SHARE * (failure.total_bytes or 0)
        ):
            groups = [group for group in groups if all(map(self._is_expendable, group))]
        if not (is_enough := self._gets_past(failure, _joined(least, *groups))):
            return self._cleanup(least, is_enough)
        for group in groups[::-1]:  # Spare all that can be spared, the costliest first.
            rest = [each for each in groups if each != group]
            if self._gets_past(failure, _joined(least, *rest)):
                groups = rest
        return self._cleanup(_joined(least, *groups), True)

    def _gets_past(self, failure: FailedAllocation, steps: Collection[Step]) -> bool | None:
        """Say whether the request would succeed, once the code had built its own part again."""
        if failure.unreserved_bytes is None or failure.asked_bytes is None:
            return None
        gained = [claim for claim in self._freed(steps) if not self._is_own(claim)]
        room = self._bytes(gained) + (failure.cached_bytes or 0) + failure.unreserved_bytes
        if not gained or room < failure.asked_bytes:
            return False
        return fragmentation.would_fit(failure, self._segments, {c.storage.address for c in gained})

    def _is_own(self, claim: Claim) -> bool:
        """Whether it is the failed call's, or in the graph of a result that the cell computed."""
        if claim.owner.kind == "traceback" and self._piles_up(claim.owner):
            return False
        return all(
            name.root == TRACEBACK or (claim.in_graph and _word(name) in self._code.built)
            for name in claim.holders
        )

    def _piles_up(self, name: Name) -> bool:
        """Whether it is a container of results, and not of the code's inputs."""
        is_leak = name in self._slice_owners or name.name in self._keepers
        is_input = name.kind == "variable" and _word(name) in self._code.used
        return name.is_container and (
            _word(name) in self._code.filled or (is_leak and not is_input)
        )

    def _is_expendable(self, step: Step) -> bool:
        """Whether it takes only graphs, results that pile up, or what was about to be replaced."""
        word, code = _word(step.holder), self._code
        if step.detaches:
            return word not in code.used or word in code.filled or word in code.built
        return self._is_replaced(step.holder) or self._piles_up(step.holder)

    def _is_replaced(self, name: Name) -> bool:
        return self._code.replaced.issuperset((name.name, *name.within))

    def _is_unused(self, step: Step) -> bool:
        """Whether the cell would run without it."""
        code = self._code
        return not any(
            last_name(name) in code.used
            or last_name(name) in code.reached_globals
            or ("." in name and last_name(name) in code.reached_attributes)
            for name in (step.holder.name, *step.holder.within)
        )

    def _for_kept_graphs(self) -> list[Step]:
        def may_take(step: Step) -> bool:
            is_result = step.holder.name in self._keepers and step.holder not in self._with_weights
            return self._is_expendable(step) or (is_result and self._is_unused(step))

        sizes = {
            group: self._bytes(
                claim
                for claim in claims
                if claim.in_graph and claim.owner.name in self._keepers and not self._is_own(claim)
            )
            for group, claims in self._claims.items()
            if all(map(may_take, group))
        }
        least_bytes = _LEAST_GRAPH_SHARE * sum(sizes.values())
        large = sorted((g for g in sizes if sizes[g] > least_bytes), key=lambda g: -sizes[g])
        return _joined(*large[:_MOST_GROUPS])

    def _in_order(self) -> list[Group]:
        """List the groups that the cell can do without: the least loss first, then the largest."""

        def loss(step: Step) -> int:
            name = step.holder
            if self._is_replaced(name):
                return 0
            if not step.detaches and (name in self._with_weights or name in self._with_copies):
                return 3
            return int(name.is_container) if self._is_expendable(step) else 2

        sizes = {
            group: self._bytes(claims)
            for group, claims in self._claims.items()
            if group and all(self._is_expendable(s) or self._is_unused(s) for s in group)
        }
        # Many small holders must not crowd out the large ones.
        largest = sorted(sizes, key=lambda group: -sizes[group])[:_MOST_GROUPS]
        return sorted(largest, key=lambda group: max(map(loss, group)))

    def _freed(self, steps: Collection[Step]) -> Iterator[Claim]:
        done = {*steps, *(Step(step.holder, True) for step in steps)}
        return (c for group, claims in self._claims.items() if group <= done for c in claims)

    def _bytes(self, claims: Iterable[Claim]) -> int:
        """Count whole blocks where they are known, as the allocator does."""
        return sum(self._block_bytes.get(c.storage.address, c.storage.size_bytes) for c in claims)

    def _cleanup(self, steps: Sequence[Step], is_enough: bool | None = None) -> Cleanup:
        modules = dict.fromkeys(step.holder.module for step in steps)
        code = [*(f"import {name}" for name in modules if name), *map(_statement, steps)]
        freed = list(self._freed(steps))
        if freed:
            flag = " --cpu" * any(claim.storage.device == "cpu" for claim in freed)
            code.append(f"%gpumemory --release{flag}" if self._in_notebook else "import gc")
            code += [] if self._in_notebook else ["gc.collect()"]
        owners = dict.fromkeys(claim.owner for claim in freed if not claim.in_graph)
        piles = (name.name for name in owners if self._piles_up(name))
        return Cleanup(
            tuple(code),
            self._bytes(freed),
            is_enough,
            lost=tuple(self._loss(step.holder) for step in steps if not step.detaches),
            refilled=tuple(name for name in piles if name not in self._keepers),
        )

    def _loss(self, name: Name) -> str:
        if name in self._weight_owners:
            return f"the weights in {name.name}"
        if name.is_optimizer:
            return f"the optimizer's state in {name.name}"
        if name in self._with_weights:
            return f"{name.name}, with any optimizer state in it"
        return f"the {'contents' if name.is_container else 'value'} of {name.name}"


def without_promise(cleanup: Cleanup | None) -> Cleanup | None:
    """Keep the code, though what the search skipped may hold the same tensors."""
    return cleanup and replace(cleanup, freed_bytes=None, is_enough=None)


def _with_copies_of_weights(claims: Iterable[Claim]) -> set[Name]:
    """Find who has a `state_dict()`'s keys, or a tensor of every size that some model has."""
    sizes, models = defaultdict[Name, set[int]](set), defaultdict[Name, set[int]](set)
    keyed = set[Name]()
    for claim in claims:
        if claim.is_weight:
            models[claim.owner].add(claim.storage.size_bytes)
        for name in claim.direct:
            sizes[name].add(claim.storage.size_bytes)
        if claim.path.endswith(_STATE_KEYS):
            keyed |= claim.direct
    alike = {frozenset(each) for each in models.values()}
    return keyed | {name for name in sizes if any(each <= sizes[name] for each in alike)}


def _word(name: Name) -> str:
    return last_name(name.name)


def _joined(*groups: Iterable[Step]) -> list[Step]:
    """List each holder once, containers first in each group. Letting go includes detaching."""
    ordered = (sorted(group, key=lambda step: (step.detaches, step.holder)) for group in groups)
    steps = dict.fromkeys(step for group in ordered for step in group)
    return [step for step in steps if not (step.detaches and Step(step.holder) in steps)]


def _statement(step: Step) -> str:
    """Write a step as Python. Return "" if that cannot be done."""
    name = step.holder
    if name.kind != "variable" or not is_expression(name.name):
        return ""
    if name.is_container:
        return f"{name.name}.clear()"
    if name.is_store:  # Others may refer to this tensor, and its owner may be read-only.
        return f"{name.name}.detach_()" if step.detaches else ""
    if step.detaches:
        return f"{name.name} = {name.name}.detach()"
    # The code of a class or a module counts on its attributes to exist.
    is_global = name.name.isidentifier() or name.name.startswith("globals()")
    return f"del {name.name}" if is_global else f"{name.name} = None"
