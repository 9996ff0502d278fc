"""Predicting a step's time after one change, and what would limit it then."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nbprof.analysis.core.names import matching
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.replay.critical_path import host_end_ns, walk_back
from nbprof.analysis.replay.dependencies import Dependencies
from nbprof.analysis.replay.replay import HostClock, Replay, replay
from nbprof.analysis.time.causes import Cause
from nbprof.analysis.time.steps import spans_on_host
from nbprof.analysis.time.window import FEWEST_STEADY_STEPS
from nbprof.model.columns import NONE, Floats, Mask
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals

HOST_CAUSES = frozenset(Cause) - {Cause.DATALOADER, Cause.COMMUNICATION, Cause.QUEUED}
_UNTRACED_PACE = 1 / 1.37
"""The factor that takes tracing's overhead off host time, where the trace does not state it.
PyTorch's profiler made a host-bound step on a CPU 1.37 times as long."""
_ENOUGH_TASKS = 50_000
"""Steady steps are alike, so a long run is replayed only for as many as launch this much."""
_LONGEST_HANDOVER_NS, _LEAST_SHARE_WAITING = 3_000_000, 0.1
"""A batch that takes longer to come from a worker was not ready."""
_WITHIN_THE_GPU = re.compile("DtoD|Device -> Device|Memset", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Factors:
    """Factors on time."""

    host: Mapping[Cause, float] = field(default_factory=dict)
    gpu: float = 1
    """For computing, and for copies within a GPU. A faster GPU does not speed up its links."""
    communication: float = 1
    kernels: Mapping[str, float] = field(default_factory=dict)
    """By any part of a kernel's name, in either case."""
    work: tuple[Mask, float] | None = None
    """For chosen events of one process."""


@dataclass(frozen=True)
class Prediction:
    before_ns: int
    after_ns: int
    range_ns: tuple[int, int]
    next_limit: Cause
    is_of_a_step: bool


def predict(
    processes: Sequence[ProcessAnalysis], change: Factors, with_range: bool = True
) -> Prediction:
    """Replay each rank alone, with its collectives as recorded, and take the slowest."""
    each = [_Experiment(process, change).predict(with_range) for process in processes]
    slowest = max(each, key=lambda prediction: prediction.after_ns)
    return replace(slowest, before_ns=max(prediction.before_ns for prediction in each))


class _Experiment:
    def __init__(self, process: ProcessAnalysis, change: Factors) -> None:
        self._process, self._change, self._graph = process, change, process.dependencies
        steady = [step for step in process.steps if step.steady] if process.window.steps else []
        ends_ns = spans_on_host(steady, process.trace.traced).end_ns
        launched = np.searchsorted(self._graph.tasks.launched_ns, ends_ns, "right")
        count = max(FEWEST_STEADY_STEPS, int((launched - launched[:1] <= _ENOUGH_TASKS).sum()))
        self._steps = steady[:count]
        self._tasks = int(launched[:count][-1]) if steady else len(self._graph.tasks)

    def predict(self, with_range: bool) -> Prediction:
        run = self._replay(1)
        after_ns, limit = self._after_ns(run), self._limit(run)
        untraced_ns = self._after_ns(self._replay(self._untraced_pace)) if with_range else after_ns
        if after_ns == self._workers_pace_ns > 0:
            limit = Cause.DATALOADER
        elif after_ns == round(self._host_floor_ns(run)) < self._before_ns:
            limit = list(Cause)[run.clock.by_cause(Intervals.joined([self._host_spans])).argmax()]
        low_ns, high_ns = sorted((after_ns, untraced_ns))
        return Prediction(self._before_ns, after_ns, (low_ns, high_ns), limit, bool(self._steps))

    @cached_property
    def _before_ns(self) -> int:
        paces_ns = [step.elapsed_ns for step in self._steps] or [self._process.window.total_ns]
        return round(sum(paces_ns) / len(paces_ns))

    def _after_ns(self, run: Replay) -> int:
        # Whatever the replay does not model is the same with and without the change.
        after_ns = self._before_ns + self._length_ns(run) - self._length_ns(self._recorded)
        return round(max(after_ns, self._host_floor_ns(run), self._workers_pace_ns))

    def _host_floor_ns(self, run: Replay) -> float:
        """Find the host's own work in a step. Any lead that it had at the start would not last."""
        spans = self._host_spans
        working_ns = float((run.clock.at(spans.end_ns) - run.clock.at(spans.start_ns)).mean())
        return min(working_ns, self._before_ns) if self._steps else 0

    @cached_property
    def _has_slow_workers(self) -> bool:
        """Whether the host waited for workers, which then set the pace whatever else changes."""
        process = self._process
        calls = Intervals.of(process.events, process.host.fetching_from_workers)
        waits = calls.take(calls.duration_ns > _LONGEST_HANDOVER_NS).intersection(
            process.window.spans
        )
        return waits.total_ns > _LEAST_SHARE_WAITING * process.window.total_ns

    @property
    def _workers_pace_ns(self) -> int:
        factor = self._change.host.get(Cause.DATALOADER, 1)
        return round(self._before_ns * factor) if self._has_slow_workers else 0

    @cached_property
    def _recorded(self) -> Replay:
        """Make the replay with no change from the recording itself, which costs nothing."""
        tasks = self._graph.tasks.take(np.arange(self._tasks))
        waits = self._graph.waits.take(np.zeros(0, np.int64))
        clock = HostClock(self._process.trace, self._process.host_account, waits, {})
        start_ns, end_ns = clock.at(tasks.start_ns), clock.at(tasks.end_ns)
        return Replay(
            Dependencies(tasks, waits, {}),
            clock,
            start_ns,
            end_ns,
            tasks.blocker,
            np.zeros(0),
            waits.task,
        )

    @property
    def _untraced_pace(self) -> float:
        process = self._process
        if process.overhead is None:
            return _UNTRACED_PACE
        working_ns = process.trace.traced.total_ns - int(self._graph.waits.duration_ns.sum())
        return max(0, 1 - process.overhead.added_ns / max(working_ns, 1))

    def _replay(self, host_pace: float) -> Replay:
        process = self._process
        factors = {
            c: self._change.host.get(c, 1) * (host_pace if c in HOST_CAUSES else 1) for c in Cause
        }
        if self._has_slow_workers:
            factors[Cause.DATALOADER] = 0
        clock = HostClock(process.trace, process.host_account, self._graph.waits, factors)
        return replay(self._graph, clock, self._durations_ns)

    @cached_property
    def _durations_ns(self) -> Floats:
        process, change = self._process, self._change
        trace, tasks = process.trace, self._graph.tasks.take(np.arange(self._tasks))
        names, is_kernel = trace.events.name[tasks.row], trace.events.is_a(Kind.KERNEL)[tasks.row]
        factor = np.where(is_kernel | matching(trace, names, _WITHIN_THE_GPU), change.gpu, 1.0)
        factor[np.isin(tasks.row, process.collectives)] = change.communication
        for part, own in change.kernels.items():
            factor[is_kernel & matching(trace, names, re.compile(re.escape(part), re.I))] *= own
        if change.work:
            factor[change.work[0][tasks.row]] *= change.work[1]
        durations_ns: Floats = factor * tasks.duration_ns.astype(float)
        return durations_ns

    @cached_property
    def _host_spans(self) -> Intervals:
        """Find the host's part of each step, or of the window."""
        process = self._process
        if self._steps:
            return spans_on_host(self._steps, process.trace.traced)
        window = process.window.spans
        end_ns = min(host_end_ns(process.trace, process.host, self._graph), int(window.end_ns[-1]))
        return Intervals(window.start_ns[:1].clip(max=end_ns), np.array([end_ns]))

    def _length_ns(self, run: Replay) -> float:
        spans, tasks = self._host_spans, run.graph.tasks
        # A step sets the pace from when the one before is done. So does the first, after a backlog.
        began_ns = run.done_at(spans.start_ns - 1) if self._steps else run.host_at(spans.start_ns)
        if tasks.is_pinned.any():
            began_ns = began_ns.clip(min=run.start_ns[tasks.is_pinned].max())
        return float((run.done_at(spans.end_ns) - began_ns).mean())

    def _limit(self, run: Replay) -> Cause:
        """Find the cause that has the most of the replay's critical path."""
        process, spans, tasks = self._process, self._host_spans, run.graph.tasks
        start_ns, end_ns = int(spans.start_ns[0]), int(spans.end_ns[-1])
        is_on_gpu = run.end_ns.max(initial=0) > run.host_at(spans.end_ns)[-1]
        last = int(run.end_ns.argmax()) if is_on_gpu else NONE
        path = walk_back(run.graph, run.blocker, run.awaited, last, end_ns)
        by_cause = run.clock.by_cause(path.host.intersection(Intervals.joined([spans])))
        chosen = (
            path.tasks[tasks.launched_ns[path.tasks] >= start_ns] if self._steps else path.tasks
        )
        rows = tasks.row[chosen]
        cause = np.where(process.events.is_a(Kind.KERNEL)[rows], Cause.COMPUTE, Cause.COPY)
        cause[np.isin(rows, process.collectives)] = Cause.COMMUNICATION
        by_cause += np.bincount(cause, self._durations_ns[chosen], len(Cause))
        return list(Cause)[by_cause.argmax()]
