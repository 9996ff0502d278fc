"""Running the recorded dependencies again, with some durations changed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from nbprof.analysis.replay.dependencies import Dependencies, Waits
from nbprof.analysis.time.account import Account
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import NONE, Floats, Ints
from nbprof.model.intervals import Intervals
from nbprof.model.trace import Trace


class HostClock:
    """Says how much work the host has done by each recorded time, once its causes are scaled."""

    def __init__(
        self, trace: Trace, pieces: Account, waits: Waits, factors: Mapping[Cause, float]
    ) -> None:
        working = trace.traced.minus(Intervals.union(waits.start_ns, waits.end_ns))
        self._start_ns, self._end_ns = working.cut_at(pieces.start_ns)
        self._cause = pieces.cause[np.searchsorted(pieces.start_ns, self._start_ns, "right") - 1]
        self._factor = np.array([factors.get(cause, 1) for cause in Cause], float)[self._cause]
        done_ns = np.cumsum((self._end_ns - self._start_ns) * self._factor)
        first_ns = trace.traced.start_ns[0]
        self._edges_ns = np.append(first_ns, np.column_stack([self._start_ns, self._end_ns]))
        self._done_ns = first_ns + np.repeat(np.append(0, done_ns), 2)[:-1]

    def at(self, time_ns: Ints) -> Floats:
        done_ns: Floats = np.interp(time_ns, self._edges_ns, self._done_ns)
        return done_ns

    def by_cause(self, spans: Intervals) -> Floats:
        each_ns = spans.covered_within(self._start_ns, self._end_ns) * self._factor
        return np.bincount(self._cause, each_ns, len(Cause)).astype(float)


@dataclass(frozen=True, eq=False)
class Replay:
    graph: Dependencies
    clock: HostClock
    start_ns: Floats
    end_ns: Floats
    blocker: Ints
    waited_ns: Floats
    """How long the host has waited in all, after each wait."""
    awaited: Ints
    """The task that held up each wait, or NONE."""

    def host_at(self, time_ns: Ints) -> Floats:
        """Find when the host reaches what it was doing at these recorded times."""
        passed = np.searchsorted(self.graph.waits.start_ns, time_ns)
        reached_ns: Floats = self.clock.at(time_ns) + np.append(0, self.waited_ns)[passed]
        return reached_ns

    def done_at(self, time_ns: Ints) -> Floats:
        """Find when the host has reached these recorded times, and what it launched has run."""
        launched = np.searchsorted(self.graph.tasks.launched_ns, time_ns, "right")
        finished_ns = np.maximum.accumulate(np.append(0, self.end_ns))[launched]
        return np.maximum(self.host_at(time_ns), finished_ns)


def replay(graph: Dependencies, clock: HostClock, duration_ns: Floats) -> Replay:
    """Time the first `len(duration_ns)` tasks, in one pass."""
    count = len(duration_ns)
    tasks, waits = (
        graph.tasks.take(np.arange(count)),
        graph.waits.take(graph.waits.launched <= count),
    )
    launch_delay_ns, stream_delay_ns, other_delay_ns = tasks.delays_ns.T
    columns = (
        clock.at(tasks.launched_ns) + launch_delay_ns,
        np.where(tasks.is_pinned, tasks.start_ns, NONE),
        *(tasks.previous, stream_delay_ns, tasks.other, other_delay_ns, duration_ns),
    )
    rows = zip(*(column.tolist() for column in columns), strict=True)
    ends_ns: list[float] = []
    blocker, waited_ns, awaited = [], [], []
    waited, latest, latest_ns = 0.0, NONE, 0.0

    def run_until(launched: int) -> None:
        nonlocal latest, latest_ns
        for ready, pinned, previous, gap, other, other_gap, length in islice(
            rows, launched - len(ends_ns)
        ):
            start, cause = ready + waited, NONE
            if previous != NONE and ends_ns[previous] + gap > start:
                start, cause = ends_ns[previous] + gap, previous
            if other != NONE and ends_ns[other] + other_gap > start:
                start, cause = ends_ns[other] + other_gap, other
            for joined in graph.joins.get(len(ends_ns), ()):
                if ends_ns[joined] > start:
                    start, cause = ends_ns[joined], joined
            end = start + length if pinned == NONE else pinned + length
            if end > latest_ns:
                latest, latest_ns = len(ends_ns), end
            ends_ns.append(end)
            blocker.append(cause)

    each_wait = (clock.at(waits.start_ns), waits.task, waits.is_for_all, waits.launched)
    for began, task, is_for_all, launched in zip(*(c.tolist() for c in each_wait), strict=True):
        run_until(launched)
        task = latest if is_for_all and latest != NONE else task
        awaited.append(task if ends_ns[task] > began + waited else NONE)
        waited = max(waited, ends_ns[task] - began)
        waited_ns.append(waited)
    run_until(count)
    end_ns = np.array(ends_ns, float)
    return Replay(
        Dependencies(tasks, waits, graph.joins),
        clock,
        end_ns - duration_ns,
        end_ns,
        np.array(blocker, np.int64),
        np.array(waited_ns, float),
        np.array(awaited, np.int64),
    )
