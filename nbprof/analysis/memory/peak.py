"""What the memory at the peak was for: weights, gradients, optimizer state or activations."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.core.links import Links
from nbprof.analysis.core.names import aten, is_named
from nbprof.analysis.memory.history import MemoryHistory
from nbprof.analysis.time.phases import PHASES, Phases
from nbprof.analysis.time.step_bounds import backward_passes
from nbprof.model.allocations import KnownStorages
from nbprof.model.columns import NONE, Ints, Mask, lookup, sum_by
from nbprof.model.intervals import Intervals
from nbprof.model.markers import TensorRole
from nbprof.model.segments import block_bytes
from nbprof.model.trace import Trace

CATEGORIES = ("weights", "gradients", "optimizer", "activations", "other")

_PRODUCT = aten("mm mv addmm addmv bmm baddbmm addbmm _scaled_mm")
_JOIN = aten("cat concat stack vstack")
_INPUT = aten("zeros ones empty full arange to rand randn randint randperm rand_like randn_like")
_CAST = aten("_to_copy")
_NEVER_NS = np.iinfo(np.int64).max


class Use(Enum):
    """What a tensor is for, with the category in which it is counted."""

    WEIGHTS = "weights", "weights"
    GRADIENTS = "gradients", "gradients"
    OPTIMIZER = "optimizer state", "optimizer"
    ACTIVATIONS = "activations", "activations"
    EARLIER_GRAPHS = "activations of earlier passes", "activations"
    GENERATION = "generation's cache and activations", "activations"
    OUTPUTS = "outputs of earlier batches", "other"
    BACKWARD = "temporaries of the backward pass", "other"
    UPDATE = "temporaries of the optimizer's step", "other"
    WORKSPACE = "workspaces of matrix products", "other"
    WEIGHT_COPIES = "half-precision copies of the weights", "other"
    REPLACED = "an earlier model that the code replaced", "other"
    OLDER = "from before the trace", "other"
    OTHER = "inputs and other tensors", "other"

    def __init__(self, label: str, category: str) -> None:
        self.label, self.category = label, category


_USES = tuple(Use)
_OF_ROLE: dict[int, Use] = {
    TensorRole.WEIGHT: Use.WEIGHTS,
    TensorRole.GRADIENT: Use.GRADIENTS,
    TensorRole.OPTIMIZER_STATE: Use.OPTIMIZER,
}


@dataclass(frozen=True)
class PeakRow:
    """Tensors of one size and origin that were live at their device's peak."""

    device: str
    category: str
    use: str
    module: str | None
    operator: str | None
    phase: str | None
    file: str | None
    line: int | None
    source: str | None
    tensor_bytes: int | None
    """None for what is known only as a total."""
    count: int | None
    bytes: int


def bytes_by_category(rows: Iterable[PeakRow]) -> dict[str, int]:
    sums = dict.fromkeys(CATEGORIES, 0)
    for row in rows:
        sums[row.category] += row.bytes
    return sums


class MemoryPeak:
    """Splits one device's peak. The rows add up to it."""

    def __init__(
        self, trace: Trace, links: Links, host: HostEvents, phases: Phases, history: MemoryHistory
    ) -> None:
        assert history.freed_by is not None
        self._trace, self._links, self._host, self._phases = trace, links, host, phases
        self._history = history
        self._live = np.flatnonzero(history.live_after(history.peak))
        self._made_ns = history.time_ns[self._live]
        self._freed_ns = np.append(history.time_ns, _NEVER_NS)[history.freed_by[self._live]]
        self._phase = phases.at(self._made_ns)

    def rows(self) -> list[PeakRow]:
        history, links, live = self._history, self._links, self._live
        node = history.node[live]
        module = lookup(links.module_of_operator, node)
        # What a backward pass makes belongs to the module whose forward pass it undoes.
        forward = lookup(links.module_of_operator, lookup(links.forward_of_operator, node))
        module = lookup(links.modules.name, np.where(forward == NONE, module, forward))
        copies = self._is_weight_copy(module)
        uses = np.where(copies, _USES.index(Use.WEIGHT_COPIES), self._uses_by_origin()).tolist()
        origins = zip(history.operator[live], self._phase, history.stack[live], strict=True)
        each = zip(live.tolist(), uses, module.tolist(), origins, strict=True)
        seen, older = self._sighted()
        counts = Counter[tuple[Use, int, int, int, int, int]]()
        for event, use, name, origin in each:
            role, owner = seen.get(event, (_USES[use], NONE))
            counts[role, name if owner == NONE else owner, *origin, history.size_bytes[event]] += 1
        counts.update((use, owner, NONE, NONE, NONE, size) for use, owner, size in older)
        rows = [self._row(*key, count) for key, count in counts.items()]
        rest_bytes = int(history.allocated_bytes[history.peak]) - sum(row.bytes for row in rows)
        if rest_bytes > 0:
            rest = self._row(Use.OLDER, NONE, NONE, NONE, NONE, rest_bytes, 1)
            rows.append(replace(rest, tensor_bytes=None, count=None))
        return sorted(rows, key=lambda row: -row.bytes)

    def _row(
        self, use: Use, module: int, operator: int, phase: int, stack: int, size: int, count: int
    ) -> PeakRow:
        strings, log = self._trace.strings, self._trace.line_log
        line = log.lines[log.stacks.line[stack]] if log and stack != NONE else None
        return PeakRow(
            device=self._history.label,
            category=use.category,
            use=use.label,
            module=None if module == NONE else strings[module],
            operator=None if operator == NONE else strings[operator],
            phase=None if phase == NONE or self._trace.is_memory_snapshot else PHASES[phase],
            file=line.file if line else None,
            line=line.line if line else None,
            source=line.source if line else None,
            tensor_bytes=int(size),
            count=count,
            bytes=int(size) * count,
        )

    def _uses_by_origin(self) -> Ints:
        """Judge each live allocation by where it was made and how long it lasted."""
        backward, update = self._in("backward"), self._in("optimizer")
        forward = self._in("forward", "evaluation") & ~self._is_input()
        outlives_backward = self._outlives(backward_passes(self._trace, self._host))
        is_earlier, has_graph = forward & self._is_of_an_earlier_pass(), self._has_graph()
        choices = {
            Use.WORKSPACE: self._is_workspace(),
            Use.GRADIENTS: backward & outlives_backward,
            Use.BACKWARD: backward,
            Use.OPTIMIZER: update & self._outlives(self._phases.spans[PHASES.index("optimizer")]),
            Use.UPDATE: update,
            Use.GENERATION: self._in("prefill", "decode"),
            Use.EARLIER_GRAPHS: is_earlier & has_graph,
            Use.OUTPUTS: is_earlier,
            Use.ACTIVATIONS: forward | self._in("recompute"),
        }
        return np.select([*choices.values()], [*map(_USES.index, choices)], _USES.index(Use.OTHER))

    def _in(self, *phases: str) -> Mask:
        return np.isin(self._phase, [PHASES.index(name) for name in phases])

    def _outlives(self, spans: Intervals) -> Mask:
        """Mark what outlasted the span in which it was made. An error ends the last one early."""
        span = spans.index_at(self._made_ns)
        was_unwound = (span == len(spans) - 1) & bool(self._trace.error)
        outlives: Mask = self._freed_ns > lookup(spans.end_ns, span)
        return np.where(was_unwound, self._freed_ns == _NEVER_NS, outlives)

    def _is_workspace(self) -> Mask:
        """Mark what a product allocated after its result, and kept for good."""
        history, node = self._history, self._history.node[self._live]
        made = np.flatnonzero(history.size_bytes > 0)
        before = lookup(made, np.searchsorted(made, self._live) - 1)
        is_second = (lookup(history.node, before) == node) & (self._freed_ns == _NEVER_NS)
        is_product = is_named(self._trace, lookup(self._links.operators.name, node), _PRODUCT)
        is_workspace: Mask = is_second & is_product & (history.device != NONE)
        return is_workspace

    def _is_weight_copy(self, module: Ints) -> Mask:
        """Mark autocast's casts of the weights: in each module, one of half each weight's size."""
        history, known_storages = self._history, self._trace.memory.known_storages
        is_copy = np.zeros(len(self._live), bool)
        if known_storages is None:
            return is_copy
        is_weight = (known_storages.role == TensorRole.WEIGHT) & (known_storages.element_bytes == 4)
        weights = known_storages.take(is_weight & (known_storages.device == history.device))
        each = zip(weights.name.tolist(), weights.size_bytes.tolist(), strict=True)
        by_address = dict(zip(weights.address.tolist(), each, strict=True))
        text = (*self._trace.strings, None)  # A name can be in the strings twice. NONE is last.
        left = Counter((text[name], block_bytes(size // 2)) for name, size in by_address.values())
        operators, node = self._links.operators, history.node[self._live]
        is_cast = is_named(self._trace, operators.name, _CAST)
        in_cast = lookup(operators.inherit(np.where(is_cast, 0, NONE)), node) != NONE
        for at in np.flatnonzero(in_cast & self._in("forward", "evaluation", "recompute")):
            if left[key := (text[module[at]], block_bytes(history.size_bytes[self._live[at]]))]:
                left[key] -= 1
                is_copy[at] = True
        return is_copy

    def _is_input(self) -> Mask:
        """Mark what was made from nothing, or copied in, outside any module."""
        history, live = self._history, self._live
        is_outside = lookup(self._links.module_of_operator, history.node[live]) == NONE
        is_input: Mask = is_outside & is_named(self._trace, history.operator[live], _INPUT)
        return is_input

    def _is_of_an_earlier_pass(self) -> Mask:
        """Mark what earlier calls of the model left behind, and what joins their outputs."""
        modules, calls = self._links.modules, self._host.model_calls
        calls = calls[modules.start_ns[calls] <= self._history.time_ns[self._history.peak]]
        if len(calls):  # Take the module with the most time, so as not to take the loss for it.
            names = modules.name[calls]
            calls = calls[names == np.bincount(names, modules.duration_ns[calls]).argmax()]
        if len(calls) < 2:
            return np.zeros(len(self._live), bool)
        start_ns, end_ns = modules.start_ns[calls], modules.end_ns[calls]
        joins = is_named(self._trace, self._history.operator[self._live], _JOIN)
        joins &= ~Intervals.union(start_ns, end_ns).holds(self._made_ns)
        is_earlier = (self._made_ns >= start_ns[0]) & ((self._made_ns <= end_ns[-2]) | joins)
        # A model that is called twice for one backward pass needs both calls' activations.
        is_needed: Mask = backward_passes(self._trace, self._host).holds(self._freed_ns)
        is_left: Mask = is_earlier & ~is_needed
        return is_left

    def _has_graph(self) -> Mask:
        """Mark what was made while autograd was recording, as it was in the model's last call."""
        operators, calls = self._links.operators, self._host.in_model_calls
        sequence = operators.inherit(lookup(self._trace.events.sequence, operators.rows))
        recorded = sum_by(calls.index_at(operators.start_ns[sequence != NONE]), 1, len(calls))
        last_call = np.searchsorted(calls.start_ns, self._made_ns, "right") - 1
        has_graph: Mask = lookup(sequence, self._history.node[self._live]) != NONE
        has_graph &= lookup(recorded, last_call) != 0
        return has_graph

    def _sighted(self) -> tuple[dict[int, tuple[Use, int]], list[tuple[Use, int, int]]]:
        """Give the use and module of sighted allocations, and of older storages with their size."""
        history, seen = self._history, dict[int, tuple[Use, int]]()
        older: dict[int, tuple[Use, int, int]] = {}
        freed = set[int]()
        if self._trace.memory.known_storages is None:
            return seen, []
        known_storages = self._trace.memory.known_storages.take(
            self._trace.memory.known_storages.device == history.device
        )
        for address, role, name, size_bytes, latest, first in self._with_events(known_storages):
            use = _OF_ROLE.get(role, Use.OTHER)
            if latest != NONE and history.size_bytes[latest] > 0:
                seen[latest] = use, seen.get(latest, (use, NONE))[1] if name == NONE else name
            elif latest == NONE and history.has_totals and first > history.peak:
                known = older.get(address, (use, NONE))[1]
                older[address] = use, known if name == NONE else name, size_bytes
                if first < len(history.time_ns):
                    freed.add(address)
        # Any step frees old gradients, but only a new model frees old weights.
        if any(older[address][0] is Use.WEIGHTS for address in freed):
            older |= {address: (Use.REPLACED, *older[address][1:]) for address in freed}
        return seen, list(older.values())

    def _with_events(self, known_storages: KnownStorages) -> Iterator[tuple[int, ...]]:
        """Add to each sighting the latest event at its address, and the first of all there."""
        history = self._history
        events: dict[int, list[int]] = {address: [] for address in known_storages.address.tolist()}
        for event in np.flatnonzero(np.isin(history.address, known_storages.address)).tolist():
            events[int(history.address[event])].append(event)
        so_far = np.searchsorted(history.time_ns, known_storages.time_ns, "right")
        columns = (
            known_storages.address,
            known_storages.role,
            known_storages.name,
            known_storages.size_bytes,
            so_far,
        )
        for *sighting, count in zip(*(column.tolist() for column in columns), strict=True):
            there = events[sighting[0]]
            earlier = bisect_left(there, count)
            first = there[0] if there else len(history.time_ns)
            yield *sighting, there[earlier - 1] if earlier else NONE, first
