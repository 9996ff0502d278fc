"""The account of time: each instant of each device has one cause, and a line if there is one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nbprof.analysis.core.links import Links
from nbprof.analysis.time.causes import IDLE_CAUSES, Cause
from nbprof.model.columns import NONE, Ints, Mask, Spans, sum_by
from nbprof.model.events import Events, Kind
from nbprof.model.intervals import Intervals

_LEAST_BOTTLENECK_SHARE = 0.2


@dataclass(frozen=True)
class Breakdown:
    """A window of time, divided by cause."""

    ns_by_cause: Mapping[Cause, int]

    @classmethod
    def mean_of(cls, totals_ns: Sequence[int], count: int) -> Breakdown:
        """Divide each cause's total, rounding so that the parts still add up to the whole."""
        edges_ns = np.cumsum([0, *totals_ns]) // count
        return cls(dict(zip(Cause, np.diff(edges_ns).tolist(), strict=True)))

    @classmethod
    def mean(cls, parts: Sequence[Breakdown]) -> Breakdown:
        return cls.mean_of(
            [sum(p.ns_by_cause[cause] for p in parts) for cause in Cause], len(parts)
        )

    @property
    def window_ns(self) -> int:
        return sum(self.ns_by_cause.values())

    @property
    def idle_by_cause(self) -> dict[str, int]:
        return {cause.key: self.ns_by_cause[cause] for cause in IDLE_CAUSES}

    @property
    def idle_ns(self) -> int:
        return sum(self.idle_by_cause.values())

    @property
    def busy_ns(self) -> int:
        return self.window_ns - self.idle_ns

    @property
    def busy_share(self) -> float:
        return self.busy_ns / (self.window_ns or 1)

    def share(self, cause: Cause) -> float:
        return self.ns_by_cause[cause] / (self.window_ns or 1)

    @property
    def largest(self) -> Cause:
        return max(Cause, key=self.share)

    @property
    def largest_loss(self) -> Cause:
        return max((cause for cause in Cause if cause.is_loss), key=self.share)

    @property
    def bottleneck(self) -> Cause:
        loss = self.largest_loss
        return loss if self.share(loss) >= _LEAST_BOTTLENECK_SHARE else self.largest


@dataclass(frozen=True, eq=False)
class Account(Spans):
    """Pieces that cover each device's traced time exactly. A device's idle pieces are in order."""

    start_ns: Ints
    end_ns: Ints
    device: Ints
    """NONE if there was no GPU work, when the account is of the host's own time."""
    cause: Ints
    stack: Ints
    """The call stack to blame, in the line log."""
    work: Ints
    """The row of the kernel or copy that ran."""
    wait: Ints
    """The row of the call that waited for the GPU, if that is to blame."""
    in_python: Mask
    """Whether the host was between operators, even if a sync is to blame."""

    @property
    def middle_ns(self) -> Ints:
        """Find each piece's midpoint, for looking it up in spans whose edges it may cross."""
        return (self.start_ns + self.end_ns) // 2

    @property
    def is_idle(self) -> Mask:
        return self.cause > Cause.COPY.value

    def has(self, *causes: Cause) -> Mask:
        return np.isin(np.arange(len(Cause)), causes)[self.cause]

    def running(self, work: Mask) -> Mask:
        """Mark the pieces in which one of these events ran."""
        running: Mask = np.append(work, False)[self.work]
        return running

    def breakdown(self, window: Intervals, devices: int = 1) -> Breakdown:
        """Divide the window, as the mean of the devices. What was not traced is unknown."""
        sums = sum_by(self.cause, window.covered_within(self.start_ns, self.end_ns), len(Cause))
        sums[Cause.UNKNOWN] += devices * window.total_ns - sums.sum()
        return Breakdown.mean_of(sums.tolist(), devices)


def busy_pieces(
    events: Events, links: Links, device: int, work: Mask, collectives: Ints
) -> Account:
    """Give each busy instant to one event: a computing kernel, else a collective, else a copy."""
    cause = np.where(events.is_a(Kind.KERNEL), Cause.COMPUTE, Cause.COPY).astype(np.int8)
    cause[collectives] = Cause.COMMUNICATION
    taken, parts = Intervals.union([], []), []
    for each in (Cause.COMPUTE, Cause.COMMUNICATION, Cause.COPY):
        rows = np.flatnonzero(work & (cause == each.value))
        rows = rows[np.argsort(events.start_ns[rows], kind="stable")]
        # Of events that overlap, the one that began first keeps the time until it ends.
        reached_ns = np.maximum.accumulate(events.end_ns[rows])
        spans = Intervals.of(events, rows)
        start_ns, end_ns = spans.minus(taken).cut_at(reached_ns)
        parts.append((start_ns, end_ns, rows[np.searchsorted(reached_ns, start_ns, "right")]))
        taken = Intervals.joined([taken, spans])
    start_ns, end_ns, rows = map(np.concatenate, zip(*parts, strict=True))
    return Account(
        start_ns=start_ns,
        end_ns=end_ns,
        device=np.full(len(rows), device, np.int32),
        cause=cause[rows],
        stack=links.stack[rows],
        work=rows,
        wait=np.full(len(rows), NONE),
        in_python=np.zeros(len(rows), bool),
    )
