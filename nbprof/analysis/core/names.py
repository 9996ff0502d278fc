"""Selecting events: operators by their exact names, and the rest by their roles."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from nbprof.analysis.core.nesting import Nesting
from nbprof.model.columns import NONE, Ints, Mask, lookup
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.roles import ATEN_OPERATORS, COLLECTIVES, Role
from nbprof.model.trace import Trace


def aten(*lists: str) -> frozenset[str]:
    """Spell out the operators in lists such as "mm addmm"."""
    return frozenset(f"aten::{name}" for names in lists for name in names.split())


def is_named(trace: Trace, names: Ints, wanted: Container[str]) -> Mask:
    """Mark which of these indices into the trace's strings are of the wanted names."""
    is_wanted: Mask = np.array([*(text in wanted for text in trace.strings), False])[names]
    return is_wanted


def operators_named(trace: Trace, wanted: Container[str]) -> Mask:
    return is_named(trace, trace.events.name, wanted) & trace.events.is_a(Kind.OPERATOR)


def backward_nodes(trace: Trace) -> Mask:
    """Mark autograd's nodes, other than those that a compile runs on fake tensors to trace them."""
    events = trace.events
    nodes: Mask = events.forward_thread > 0
    nodes[nodes] = ~Intervals.of(events, events.has(Role.COMPILE)).holds(events.start_ns[nodes])
    return nodes


def collective_rows(trace: Trace) -> Ints:
    """Find the collectives' kernels and gloo's spans, in the order in which they started."""
    rows = np.flatnonzero(trace.events.has(*COLLECTIVES))
    return rows[np.argsort(trace.events.start_ns[rows], kind="stable")]


def written_operators(operators: Nesting) -> Ints:
    """Name each operator after the one that the user called: "aten::item", not its helper."""
    is_aten = operators.has(*ATEN_OPERATORS)
    is_helper = is_aten & (lookup(is_aten.view(np.int8), operators.parent) == 1)
    return operators.inherit(np.where(is_helper, NONE, operators.name))
