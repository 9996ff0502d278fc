"""The operator calls that have a formula, each counted once, with its time and its roof."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nbprof.analysis.core.links import Links
from nbprof.analysis.core.names import aten, is_named
from nbprof.analysis.core.nesting import Nesting
from nbprof.analysis.efficiency.formulas import Demand, demand_of
from nbprof.analysis.efficiency.peaks import PRECISIONS, Roof, roof_of
from nbprof.analysis.efficiency.work import Workload
from nbprof.model.columns import (
    NONE,
    Columns,
    Floats,
    Ints,
    Mask,
    distinct_rows,
    is_among,
    lookup,
    sum_by,
)
from nbprof.model.roles import DOWNLOADS, REDUCED_PRECISIONS, UPLOADS, Family, Role
from nbprof.model.trace import DeviceInfo, Trace

_PRECISIONS = {"float": "float32", "Half": "16-bit", "BFloat16": "16-bit"}
_CROSSES_THE_BUS = (*UPLOADS, *DOWNLOADS, Role.PEER_COPY, Role.HOST_COPY)
_RELU_BACK_END = aten("clamp_min clamp_min_")
_HIGHEST_RIDGE = 1000
"""With this many FLOPs for each byte, a call is bound by arithmetic on every listed GPU."""


@dataclass(frozen=True, eq=False)
class Calls(Columns):
    node: Ints
    """In the nesting of operators. It is the innermost operator that stands for the whole call."""
    demand: Ints
    """Index into `ModelledWork.demands`."""
    precision: Ints
    """Index into PRECISIONS, or NONE."""
    work: Floats
    """A row of Workload's fields."""


@dataclass(frozen=True, eq=False)
class ModelledWork:
    calls: Calls
    demands: list[Demand | None]
    own_ns: Ints
    """Each operator's own time, with or without a formula."""
    roof: Roof

    def within(self, own_ns: Ints, operators: Nesting) -> Self:
        """Keep of each call the share of its time that lies in a range."""
        part_ns, whole_ns = (
            operators.subtree_sums(ns)[self.calls.node] for ns in (own_ns, self.own_ns)
        )
        share = part_ns / whole_ns.clip(1)
        calls = replace(self.calls, work=self.calls.work * share[:, None]).take(share > 0)
        return replace(self, calls=calls, own_ns=own_ns)


def own_time_ns(trace: Trace, links: Links, on_gpu: bool) -> Ints:
    if not on_gpu:
        return links.operators.self_ns()
    work = trace.events.on_device
    return sum_by(links.operator[work], trace.events.duration_ns[work], len(links.operators))


def modelled_work(trace: Trace, links: Links, devices: list[int], on_gpu: bool) -> ModelledWork:
    operators, own_ns = links.operators, own_time_ns(trace, links, on_gpu)
    cards = {info.name: info for info in map(trace.devices.info_of, devices)}
    card = cards.popitem()[1] if len(cards) == 1 else DeviceInfo()
    roof = roof_of(card, trace.devices.stated_peak)
    demand, demands = _demands(trace, operators)
    if not any(demands):
        none = np.zeros(0, np.int64)
        return ModelledWork(
            Calls(none, none, none, np.zeros((0, len(Workload._fields)))), [], own_ns, roof
        )

    def holds(events: Mask) -> Mask:
        return operators.subtree_sums(sum_by(links.operator[events], 1, len(operators))) > 0

    all_ns = operators.subtree_sums(own_ns)
    is_counted = _counted(operators, demand != NONE) & (all_ns > 0)
    nodes = np.flatnonzero(is_counted & ~holds(trace.events.has(*_CROSSES_THE_BUS)))
    demand, time_ns = demand[nodes], all_ns[nodes]
    has_tensor_cores = holds(is_among(trace.events.precision, REDUCED_PRECISIONS))[nodes]
    precision = np.array([_precision(each, card) for each in demands], np.int64)[demand]
    # The types say "float" whether or not TF32 ran. Attention's kernels emulate float32.
    is_tf32 = has_tensor_cores & (operators.family[nodes] != Family.ATTENTION)
    precision[(precision == PRECISIONS.index("float32")) & is_tf32] = PRECISIONS.index("TF32")
    flops, moved = np.array([(d.flops or 0, d.bytes) if d else (0, 0) for d in demands], float)[
        demand
    ].T
    work = _against(roof, flops, moved, precision, time_ns)
    return ModelledWork(
        Calls(_carriers(trace, operators, nodes, all_ns), demand, precision, work),
        demands,
        own_ns,
        roof,
    )


def _demands(trace: Trace, operators: Nesting) -> tuple[Ints, list[Demand | None]]:
    """Apply the formulas once for each distinct name and arguments."""
    details = trace.events.details[operators.rows]
    nodes, is_fused = np.flatnonzero(details != NONE), operators.has(Role.FUSED_LAUNCH)
    index, examples = distinct_rows(operators.name[nodes], details[nodes])
    demands = [
        demand_of(
            trace.strings[operators.name[node]],
            trace.details[details[node]].inputs or (),
            is_fused[node],
        )
        for node in nodes[examples].tolist()
    ]
    demand = np.full(len(operators), NONE)
    demand[nodes] = np.where(
        np.array([each is not None for each in demands], bool)[index], index, NONE
    )
    return demand, demands


def _counted(operators: Nesting, has_formula: Mask) -> Mask:
    """Choose the outermost call, unless it calls its own name again, as under autocast."""

    def nearest_above(chosen: Mask) -> Ints:
        return lookup(
            operators.inherit(np.where(chosen, np.arange(len(chosen)), NONE)), operators.parent
        )

    above, is_real = nearest_above(has_formula), has_formula.copy()
    is_real[above[has_formula & (lookup(operators.name, above) == operators.name)]] = False
    counted: Mask = is_real & (nearest_above(is_real) == NONE)
    return counted


def _carriers(trace: Trace, operators: Nesting, nodes: Ints, all_ns: Ints) -> Ints:
    """Follow each call down to its back end, such as cudnn_convolution, which has its time."""
    is_main = is_among(operators.family, (Family.CONVOLUTIONS, Family.ATTENTION))
    is_main = (is_main | is_named(trace, operators.name, _RELU_BACK_END)) & (
        operators.parent != NONE
    )
    is_main &= 2 * all_ns > lookup(all_ns, operators.parent)
    child = np.full(len(operators), NONE)
    child[operators.parent[is_main]] = np.flatnonzero(is_main)
    while (child[nodes] != NONE).any():
        nodes = np.where(child[nodes] == NONE, nodes, child[nodes])
    return nodes


def _precision(demand: Demand | None, card: DeviceInfo) -> int:
    element = (demand.type or "").rpartition("::")[2] if demand else ""
    if element == "BFloat16" and (card.capability or (8, 0)) < (8, 0):
        element = "float"  # Its tensor cores lack bfloat16, so the plain cores do the work.
    name = "fp8" if element.startswith("Float8") else _PRECISIONS.get(element)
    return NONE if name is None else PRECISIONS.index(name)


def _against(roof: Roof, flops: Floats, moved: Floats, precision: Ints, time_ns: Ints) -> Floats:
    """Make each call's row of Workload. Its roof is the longer of arithmetic and traffic."""
    peaks = np.array([roof.flops_per_second.get(each) or np.nan for each in (*PRECISIONS, None)])
    compute_ns = np.where(flops > 0, flops * 1e9 / peaks[precision], 0)
    memory_ns = moved * 1e9 / (roof.bytes_per_second or np.nan)
    memory_ns[np.isnan(memory_ns) & (flops >= _HIGHEST_RIDGE * moved)] = 0
    roof_ns = np.nan_to_num(np.maximum(compute_ns, memory_ns))  # Unknown, if either limit is.
    bound_ns = time_ns * (compute_ns >= memory_ns), time_ns * (memory_ns > compute_ns)
    return np.column_stack(
        [
            flops,
            moved,
            time_ns,
            time_ns * (flops > 0),
            time_ns * (roof_ns > 0),
            roof_ns,
            *bound_ns,
            0 * flops,
        ]
    )
