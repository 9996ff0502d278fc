"""The true ends of XLA's operations on the CPU.

A large product's span ends once it has been handed to a pool of threads, whose work has no spans.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nbprof.model.columns import NONE, Ints
from nbprof.model.events import Events

COMPLETION_PREFIX = "end: "
_NEVER = np.iinfo(np.int64).max


def lasting_until_complete(events: Events, strings: Sequence[str]) -> Events:
    """Extend each such operation to the mark of its completion, or to the next operation.

    The thread that finishes one runs those that waited for it first, and only then leaves the mark.
    """
    index = {text: position for position, text in enumerate(strings)}
    names = [index.get(text.removeprefix(COMPLETION_PREFIX), NONE) for text in strings]
    name = np.array(names, np.int64)[events.name]
    is_mark = (name != events.name) & (name != NONE)
    rows = np.flatnonzero(np.isin(name, name[is_mark]))
    rows = rows[np.lexsort((is_mark[rows], events.start_ns[rows], name[rows]))]
    spans, marks = rows[:-1], rows[1:]
    is_pair = ~is_mark[spans] & is_mark[marks] & (name[spans] == name[marks])
    is_late = is_pair & (events.start_ns[marks] > events.end_ns[spans])
    spans, marks, operations = spans[is_late], marks[is_late], rows[~is_mark[rows]]
    next_ns = (
        _next_start_ns(events, operations, events.lane[each], events.end_ns[spans])
        for each in (spans, marks)
    )
    end_ns = events.end_ns.copy()
    end_ns[spans] = np.minimum.reduce([events.start_ns[marks], *next_ns])
    return replace(events, end_ns=end_ns)


def _next_start_ns(events: Events, rows: Ints, lane: Ints, time_ns: Ints) -> Ints:
    """For each lane and time, find when the next of these rows starts there."""
    found_ns = np.empty(len(lane), np.int64)
    for each in np.unique(lane):
        starts_ns = np.append(np.sort(events.start_ns[rows[events.lane[rows] == each]]), _NEVER)
        found_ns[lane == each] = starts_ns[np.searchsorted(starts_ns, time_ns[lane == each])]
    return found_ns
