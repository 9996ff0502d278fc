"""Which operators added a node to autograd's graph."""

import numpy as np

from nbprof.model.columns import NONE, Ints
from nbprof.model.events import Events, Kind
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Role


def node_makers(events: Events, lane: int) -> Ints:
    """An operator bears the number that the next node will get, so the last to bear one made it."""
    is_forward = events.is_a(Kind.OPERATOR) & (events.forward_thread <= 0)
    is_forward &= ~Intervals.of(events, events.has(Role.COMPILE)).holds(events.start_ns)
    rows = np.flatnonzero(is_forward & (events.sequence != NONE) & (events.lane == lane))
    rows = rows[np.argsort(events.start_ns[rows], kind="stable")]
    makers: Ints = rows[:-1][np.diff(events.sequence[rows]) > 0]
    return makers
