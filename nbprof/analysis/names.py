"""Selecting events by name."""

from __future__ import annotations

import re

import numpy as np

from nbprof.model.events import Kind, Mask
from nbprof.model.trace import Trace


def named(trace: Trace, kind: Kind, pattern: re.Pattern[str]) -> Mask:
    """Which events are of this kind and have the pattern in their name."""
    of_kind = trace.events.kind == kind
    matches = np.zeros(len(trace.strings), bool)
    for name in np.flatnonzero(np.bincount(trace.events.name[of_kind])):
        matches[name] = pattern.search(trace.strings[name]) is not None
    selected: Mask = of_kind & matches[trace.events.name]
    return selected
