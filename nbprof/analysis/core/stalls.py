"""CUPTI's records of why the host stalled, which Kineto files under "overhead"."""

from __future__ import annotations

from typing import NamedTuple

from nbprof.model.events import Events
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Role


class Stalls(NamedTuple):
    """Only recent releases of CUPTI record these, and Kineto does not say on which thread."""

    tracing: Intervals
    """CUPTI got a buffer for its own records, as it does for each thread's first call."""
    loading: Intervals
    """The driver loaded or compiled a kernel."""
    full_queue: Intervals
    """A launch waited for room in the GPU's queue."""

    @classmethod
    def of(cls, events: Events) -> Stalls:
        roles = (Role.BUFFER_REQUEST, Role.KERNEL_LOADING, Role.FULL_QUEUE)
        return cls(*(Intervals.of(events, events.has(role)) for role in roles))

    @property
    def are_recorded(self) -> bool:
        return any(map(len, self))
