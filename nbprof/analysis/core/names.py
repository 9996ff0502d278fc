"""Selecting events by name."""

from __future__ import annotations

import re

import numpy as np

from nbprof.analysis.core.nesting import Nesting
from nbprof.model.columns import NONE, Ints, Mask, lookup
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.markers import (
    COLLECTIVE_KERNEL,
    COMPILE_SPAN_PREFIX,
    GLOO_SPAN,
    JAX_COMPILE_SPAN_PREFIX,
)
from nbprof.model.trace import Trace

LAYOUT_KERNEL = re.compile(
    "nchwToNhwc|nhwcToNchw|tensorTransformGeneric|batched_transpose|transpose_(NCHW2CNHW|CNHW2NCHW)"
)
"""cuDNN's and MIOpen's conversions between memory layouts."""
ATEN = re.compile("^aten::")
FREE_CALL = re.compile(r"^(cuda|hip)Free(_v\d+)?$")
GRAPH_LAUNCH = re.compile("GraphLaunch")
UPLOAD = re.compile("HtoD")
COMPILE = re.compile(
    rf"^({re.escape(COMPILE_SPAN_PREFIX)}|{re.escape(JAX_COMPILE_SPAN_PREFIX)})|\(dynamo_timed\)$"
)
_HIP_CALL = re.compile("^hip[A-Z]")


def named(trace: Trace, kind: Kind, pattern: re.Pattern[str]) -> Mask:
    """Mark the events of this kind that have the pattern in their name."""
    rows = trace.events.rows(kind)
    selected = np.zeros(len(trace.events), bool)
    selected[rows[matching(trace, trace.events.name[rows], pattern)]] = True
    return selected


def matching(trace: Trace, names: Ints, pattern: re.Pattern[str]) -> Mask:
    """Mark which of these indices into the trace's strings have the pattern in their text."""
    names, matches = names.astype(np.intp), np.zeros(len(trace.strings), bool)
    for name in np.flatnonzero(np.bincount(names)):
        matches[name] = pattern.search(trace.strings[name]) is not None
    return matches[names]


def annotated(trace: Trace, pattern: re.Pattern[str]) -> Mask:
    """Mark the annotations with this name. Traces from before 2022 file them as operators."""
    return named(trace, Kind.ANNOTATION, pattern) | named(trace, Kind.OPERATOR, pattern)


def backward_nodes(trace: Trace) -> Mask:
    """Mark autograd's nodes, other than those that a compile runs on fake tensors to trace them."""
    events = trace.events
    nodes: Mask = events.forward_thread > 0
    nodes[nodes] = ~Intervals.of(events, annotated(trace, COMPILE)).holds(events.start_ns[nodes])
    return nodes


def collective_rows(trace: Trace) -> Ints:
    """Find the collectives' kernels and gloo's spans, in the order in which they started."""
    rows = np.flatnonzero(
        named(trace, Kind.KERNEL, COLLECTIVE_KERNEL) | annotated(trace, GLOO_SPAN)
    )
    return rows[np.argsort(trace.events.start_ns[rows], kind="stable")]


def is_on_amd(trace: Trace) -> bool:
    """Whether the GPUs are AMD's. Some traces name no device, but their calls are HIP's."""
    is_named = any("AMD" in (device.name or "") for device in trace.devices.info.values())
    return is_named or bool(named(trace, Kind.RUNTIME, _HIP_CALL).any())


def written_operators(trace: Trace, operators: Nesting) -> Ints:
    """Name each operator after the one that the user called: "aten::item", not its helper."""
    is_aten = np.array([text.startswith("aten::") for text in trace.strings], np.int8)[
        operators.name
    ]
    is_helper = (is_aten == 1) & (lookup(is_aten, operators.parent) == 1)
    return operators.inherit(np.where(is_helper, NONE, operators.name))
