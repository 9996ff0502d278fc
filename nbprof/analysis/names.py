"""Selecting events by name."""

from __future__ import annotations

import re

import numpy as np

from nbprof.analysis.nesting import Nesting
from nbprof.analysis.trees import lookup
from nbprof.model.events import NONE, Ints, Kind, Mask
from nbprof.model.trace import Trace

_HIP_CALL = re.compile("^hip[A-Z]")


def named(trace: Trace, kind: Kind, pattern: re.Pattern[str]) -> Mask:
    """Which events are of this kind and have the pattern in their name."""
    rows = trace.events.rows(kind)
    names = trace.events.name[rows].astype(np.intp)
    matches = np.zeros(len(trace.strings), bool)
    for name in np.flatnonzero(np.bincount(names)):
        matches[name] = pattern.search(trace.strings[name]) is not None
    selected = np.zeros(len(trace.events), bool)
    selected[rows[matches[names]]] = True
    return selected


def is_on_amd(trace: Trace) -> bool:
    """Whether the GPUs are AMD's. Some traces name no device, but their calls are HIP's."""
    is_named = any("AMD" in name for name in trace.device_names.values())
    return is_named or bool(named(trace, Kind.RUNTIME, _HIP_CALL).any())


def written_operators(trace: Trace, operators: Nesting) -> Ints:
    """For each operator, the name of the one that the user wrote: "aten::item", not its helper."""
    is_aten = np.array([text.startswith("aten::") for text in trace.strings], np.int8)[
        operators.name
    ]
    is_helper = (is_aten == 1) & (lookup(is_aten, operators.parent) == 1)
    return operators.inherit(np.where(is_helper, NONE, operators.name))
