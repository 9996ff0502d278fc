"""Telling which of a folder's traces are the ranks of one run."""

from __future__ import annotations

import re
from pathlib import Path

from nbprof.model.markers import COLLECTIVE_KERNEL, GLOO_SPAN
from nbprof.model.notes import Note
from nbprof.model.trace import Trace
from nbprof.units import named_ranks

_RANK_IN_NAME = re.compile(r"rank[-_]?(\d{1,6})(?!\d).*\.(?:nbprof|json|sqlite|pb)(?:\.gz)?$")
_LONGEST_GAP_NS = 600 * 10**9


def rank_in_name(path: Path) -> int | None:
    found = _RANK_IN_NAME.search(path.name)
    return int(found[1]) if found else None


class Run:
    """The newest trace, and those that were recorded with it. Traces carry no id of their run."""

    def __init__(self, newest: Trace) -> None:
        self.ranks = {newest.rank or 0: newest}
        self._newest = newest

    @property
    def is_complete(self) -> bool:
        return len(self.ranks) == self._newest.world_size

    def offer(self, trace: Trace) -> None:
        newest = self._newest
        if trace.rank is None or trace.rank in self.ranks:
            return
        is_same_size = len({trace.world_size, newest.world_size} - {None}) <= 1
        # Ranks that share a collective were necessarily recorded at the same time.
        must_overlap = _communicates(trace) and _communicates(newest)
        if is_same_size and self._gap_ns(trace) <= (0 if must_overlap else _LONGEST_GAP_NS):
            self.ranks[trace.rank] = trace

    @property
    def doubts(self) -> list[Note]:
        apart = [rank for rank, trace in self.ranks.items() if self._gap_ns(trace) > 0]
        text = (
            f"Rank {self._newest.rank} was not recorded at the same time as {named_ranks(apart)}, "
            "so they may be from different runs."
        )
        return [Note(text, warning=True)] if apart else []

    def _gap_ns(self, trace: Trace) -> int:
        both = (trace, self._newest)
        return max(t.origin_ns for t in both) - min(t.origin_ns + t.wall_ns for t in both)


def _communicates(trace: Trace) -> bool:
    return any(COLLECTIVE_KERNEL.search(text) or GLOO_SPAN.match(text) for text in trace.strings)
