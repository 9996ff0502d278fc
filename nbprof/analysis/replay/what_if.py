"""Predicting a step's time after a change. A prediction is checked, or is refused."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import isclose, prod
from typing import NamedTuple

import numpy as np

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.replay.hosts import MAIN_HOST
from nbprof.analysis.replay.replay import Factors, Replay
from nbprof.analysis.replay.subjects import subject_of
from nbprof.analysis.time.causes import Cause
from nbprof.errors import RecordingError
from nbprof.model.columns import NONE
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Role
from nbprof.units import duration, percent

_MOST_ERROR = 0.03
"""How far a replay with no change may be from the recording."""
_PRECISION = 0.01
"""Times that differ by less are taken to be the same."""
_LONGEST_HANDOVER_NS, _LEAST_SHARE_WAITING = 3_000_000, 0.1
"""A batch that takes longer to come from a worker was not ready."""
_CALL_NS, _SHAPES_NS, _FRAME_NS = 1200, 700, 700
"""What PyTorch's profiler adds for a call, for its shapes and for a Python frame. These are the
costs in capture/overhead.py, on the CPU on which they were fitted."""


class NoPrediction(RecordingError):
    """The replay cannot be trusted with this recording."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"there is no prediction, because {reason}")


class Prediction:
    """Replays each rank alone, with its collectives as recorded, and takes the slowest."""

    def __init__(self, processes: Sequence[ProcessAnalysis], change: Factors) -> None:
        """Raise NoPrediction if a replay fails its checks."""
        if not processes:
            raise NoPrediction("this profile has no record of its work")
        self._change, self._ranks = change, [_Experiment(process) for process in processes]
        outcomes = [(rank.checked(change), rank) for rank in self._ranks]
        self._outcome, self._slowest = max(outcomes, key=lambda pair: pair[0].ns)
        self.before_ns = max(rank.before_ns for rank in self._ranks)
        self.after_ns = round(self._outcome.ns)
        self.is_of_a_step = bool(self._slowest.process.window.steps)

    @cached_property
    def next_limit(self) -> Cause:
        """Find the cause that would have the most of the critical path."""
        return self._slowest.limit(self._outcome)

    @cached_property
    def untraced_ns(self) -> tuple[int, int]:
        """Estimate the times before and after the change, both without tracing's overhead."""
        before_ns, after_ns = (
            round(max(rank.untraced_ns(change) for rank in self._ranks))
            for change in (Factors(), self._change)
        )
        return min(before_ns, self.before_ns), min(after_ns, self.after_ns)


class _Outcome(NamedTuple):
    ns: float
    run: Replay
    paced_by_host: bool
    paced_by_workers: bool


class _Experiment:
    def __init__(self, process: ProcessAnalysis) -> None:
        self.process, self._whole, self._subject = process, process.whole, subject_of(process)
        self.before_ns = self._subject.before_ns

    def checked(self, change: Factors) -> _Outcome:
        subject = self._subject
        if not (self.process.knows_idle_time and subject.recorded_ns):
            raise NoPrediction("most of the GPU's work in this time was not recorded")
        if self._polling_ns > _LEAST_SHARE_WAITING * subject.host_spans.total_ns:
            raise NoPrediction("the host waits for the GPU by polling it, which looks like work")
        # With each stall at its recorded length, the replay would be exact and prove nothing.
        explained_ns = subject.length_ns(self._replay(Factors(stalls=0), subject.start_ns))
        if (error := abs(explained_ns / subject.recorded_ns - 1)) > _MOST_ERROR:
            raise NoPrediction(
                f"a replay with no change is {percent(error, 1)} off the recording: the GPU or "
                "the host waited for something that the trace does not show, such as work whose "
                "records were lost or another process"
            )
        outcome = self._outcome(change)
        if not self._is_possible(outcome, change):
            raise NoPrediction(
                f"the replay turns {duration(self.before_ns)} into {duration(round(outcome.ns))}, "
                "which this change cannot do"
            )
        return outcome._replace(ns=self._nearest_possible_ns(outcome, change))

    def untraced_ns(self, change: Factors) -> float:
        return self._outcome(replace(change, host=change.host * self._untraced_pace)).ns

    def limit(self, outcome: _Outcome) -> Cause:
        if outcome.paced_by_workers:
            return Cause.DATALOADER
        whole, run, subject = self._whole, outcome.run, self._subject
        by_cause = np.zeros(len(Cause))
        if outcome.paced_by_host:
            on_host = self._working
        else:
            path = subject.critical_path(run)
            on_host = path.host.within(subject.start_ns, subject.end_ns)
            tasks = run.nodes.take(path.tasks).clipped(subject.start_ns, subject.end_ns)
            cause = np.where(whole.events.kind[tasks.row] == Kind.KERNEL, Cause.COMPUTE, Cause.COPY)
            cause[np.isin(tasks.row, whole.collectives)] = Cause.COMMUNICATION
            by_cause += np.bincount(cause, tasks.duration_ns * run.factor[path.tasks], len(Cause))
        account = whole.host_account
        each_ns = on_host.covered_within(account.start_ns, account.end_ns)
        factors = [run.change.on(cause) for cause in Cause]
        by_cause += np.bincount(account.cause, each_ns, len(Cause)) * factors
        return list(Cause)[by_cause.argmax()]

    def _outcome(self, change: Factors) -> _Outcome:
        """Let the change begin a step early, so that the steps start as they then would.

        If that step is unlike the rest, it can move time into them or out of them. They then start
        as they were recorded.
        """
        subject = self._subject
        outcome = self._outcome_since(change, subject.run_in_ns)
        if subject.run_in_ns == subject.start_ns or self._is_possible(outcome, change):
            return outcome
        return self._outcome_since(change, subject.start_ns)

    def _outcome_since(self, change: Factors, since_ns: int) -> _Outcome:
        subject, workers_ns = self._subject, self._workers_ns * change.dataloader
        if self._has_slow_workers:
            change = replace(change, dataloader=0)
        run = self._replay(change, since_ns)
        replayed_ns, host_ns = subject.length_ns(run), self._host_floor_ns(change)
        longest_ns = max(replayed_ns, host_ns, workers_ns)
        return _Outcome(
            longest_ns * self.before_ns / subject.recorded_ns,
            run,
            paced_by_host=host_ns > replayed_ns * (1 + _PRECISION),
            paced_by_workers=workers_ns == longest_ns > 0,
        )

    def _replay(self, change: Factors, since_ns: int) -> Replay:
        return Replay(self._whole, change, since_ns, self._subject.end_ns)

    def _nearest_possible_ns(self, outcome: _Outcome, change: Factors) -> float:
        """A time can change only in the direction of a factor, and no further than it."""
        bounds = []
        for pick in (min, max):
            on_kernels = change.gpu * prod(pick(1, each) for each in change.kernels.values())
            bounds.append(self.before_ns * pick(1, change.dataloader, change.host, on_kernels))
        return min(max(outcome.ns, bounds[0]), bounds[1])

    def _is_possible(self, outcome: _Outcome, change: Factors) -> bool:
        return isclose(
            outcome.ns, self._nearest_possible_ns(outcome, change), rel_tol=_PRECISION, abs_tol=1
        )

    def _host_floor_ns(self, change: Factors) -> float:
        """Find the host's own work. Any lead that it had over the GPU would not last."""
        working, subject = self._working, self._subject
        if not working.total_ns:
            return 0
        main = np.full(len(working), MAIN_HOST)
        changed_ns = self._replay(change, 0).work_ns(main, working.start_ns, working.end_ns).sum()
        # Where the host was using up its lead, it had more to do than fitted in the time.
        fits = min(1 / len(subject.host_spans), subject.recorded_ns / working.total_ns)
        return float(changed_ns * fits)

    @cached_property
    def _working(self) -> Intervals:
        """Find the main host's part in the subject, less its waits for the GPU."""
        nodes = self._whole.dependencies.nodes
        waits = ~nodes.is_task & (nodes.host == MAIN_HOST)
        spans = Intervals.joined([self._subject.host_spans]).intersection(self._whole.trace.traced)
        return spans.minus(Intervals.union(nodes.ready_ns[waits], nodes.end_ns[waits]))

    @cached_property
    def _workers_ns(self) -> float:
        """Find how long the workers need for a step's batches. It is 0 if they were not timed."""
        process, subject, loader = self.process, self._subject, self._whole.loader
        if self._has_slow_workers:
            return subject.recorded_ns
        if not (process.window.steps and loader and loader.workers and loader.batch_ns):
            return 0
        asked_ns = self._whole.events.start_ns[self._whole.host.driving(Role.BATCH_FROM_WORKERS)]
        batches = Intervals.joined([subject.host_spans]).holds(asked_ns).sum()
        each_step_ns = batches / len(subject.host_spans) * loader.batch_ns / loader.workers
        return 0 if loader.is_estimate else min(float(each_step_ns), subject.recorded_ns)

    @cached_property
    def _polling_ns(self) -> int:
        """Sum the pauses between one query of the GPU's progress and the next."""
        trace, host = self._whole.trace, self._whole.host
        calls = np.flatnonzero(host.dispatching & (trace.events.lane == host.main_lane))
        calls = calls[np.argsort(trace.events.start_ns[calls], kind="stable")]
        is_query, start_ns = trace.events.has(Role.POLL)[calls], trace.events.start_ns[calls]
        again = np.flatnonzero(is_query[:-1] & is_query[1:])
        return Intervals(start_ns[again], start_ns[again + 1]).intersection(self._working).total_ns

    @cached_property
    def _has_slow_workers(self) -> bool:
        """Whether the host waited for workers, which then set the pace whatever else changes."""
        process = self.process
        calls = Intervals.of(process.events, process.host.driving(Role.BATCH_FROM_WORKERS))
        waits = calls.take(calls.duration_ns > _LONGEST_HANDOVER_NS).intersection(
            process.window.spans
        )
        if waits.total_ns <= _LEAST_SHARE_WAITING * process.window.total_ns:
            return False
        # A host that is far ahead of the GPU can wait at no cost.
        subject = self._subject
        unhindered_ns = subject.length_ns(self._replay(Factors(dataloader=0), subject.start_ns))
        return unhindered_ns < (1 - _MOST_ERROR) * subject.recorded_ns

    @cached_property
    def _untraced_pace(self) -> float:
        """Find the factor that takes tracing's overhead off the host's work."""
        whole, events = self._whole, self._whole.events
        spans = self._working.minus(Intervals.of(events, whole.host.loading))
        if overhead := whole.overhead_within(spans):
            added_ns = overhead.added_ns
        else:
            each_ns = events.is_call * (_CALL_NS + _SHAPES_NS * (events.shapes != NONE))
            each_ns += _FRAME_NS * events.is_a(Kind.PYTHON)
            is_main = whole.dependencies.hosts.of_lane[events.lane] == MAIN_HOST
            added_ns = int(
                each_ns[is_main & whole.host.is_driving & spans.holds(events.start_ns)].sum()
            )
        added_ns += whole.host.stalls.tracing.intersection(spans).total_ns
        return max(0, 1 - added_ns / max(spans.total_ns, 1))
