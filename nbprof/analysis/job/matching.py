"""Matches collectives between two ranks' traces, by order because they carry no ids."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from zlib import crc32

import numpy as np

from nbprof.analysis.core.names import collective_rows
from nbprof.model.columns import NONE, Columns, Ints
from nbprof.model.roles import Role
from nbprof.model.trace import Trace

# In these collectives, a rank can finish before another has arrived.
_ONE_SIDED = (Role.BROADCAST, Role.SEND_RECV, Role.REDUCE, Role.GATHER, Role.SCATTER)
_LEAST_SAME_NAMES = 0.9
_LAGS_EACH_WAY = 64
FEWEST_MATCHES = 3


@dataclass(frozen=True, eq=False)
class Collectives(Columns):
    """One rank's collectives in order, keeping only those that wait for every rank to arrive."""

    name: Ints
    """A hash of the name, which is comparable between ranks."""
    start_ns: Ints
    end_ns: Ints

    @classmethod
    def of(cls, trace: Trace) -> Collectives:
        events = trace.events.take(collective_rows(trace))
        name = np.array([_digest(trace.strings[i]) for i in events.name.tolist()], np.int64)
        every = cls(name, events.start_ns + trace.origin_ns, events.end_ns + trace.origin_ns)
        return every.take(~events.has(*_ONE_SIDED))


def match(ours: Collectives, theirs: Collectives) -> Ints:
    """For each of our collectives, find the index of the same one in theirs, or NONE."""
    found, best = np.full(len(ours), NONE), None
    for lag in _likely_lags(ours, theirs):
        mine = np.arange(max(0, -lag), min(len(ours), len(theirs) - lag))
        same = mine[ours.name[mine] == theirs.name[mine + lag]]
        enough = max(FEWEST_MATCHES, _LEAST_SAME_NAMES * len(mine), min(len(ours), len(theirs)) / 2)
        if len(same) < enough:
            continue
        # Steps differ a little in length, so only the right pairs end a constant time apart.
        gaps_ns = theirs.end_ns[same + lag] - ours.end_ns[same]
        offset_ns = np.median(gaps_ns)
        fit = np.median(np.abs(gaps_ns - offset_ns)), -len(same), abs(offset_ns)
        if best is None or fit < best:
            best, found[:] = fit, NONE
            found[same] = same + lag
    return found


def _likely_lags(ours: Collectives, theirs: Collectives) -> set[int]:
    """List the index offsets worth trying between two ranks' collectives.

    Ranks that traced equally many began together. Otherwise one began late or ended early.
    """
    extra = len(theirs) - len(ours)
    if not extra or not len(ours) or not len(theirs):
        return {0}
    by_clock = int(np.searchsorted(theirs.end_ns, ours.end_ns[0])) - int(
        np.searchsorted(ours.end_ns, theirs.end_ns[0])
    )
    return {0, extra, *range(by_clock - _LAGS_EACH_WAY, by_clock + _LAGS_EACH_WAY + 1)}


@cache
def _digest(name: str) -> int:
    return crc32(name.encode(errors="replace"))
