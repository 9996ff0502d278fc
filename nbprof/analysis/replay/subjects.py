"""What a prediction is of, the steady steps or else the window, and how long a replay takes for it.

Times are those of the whole trace, since the work in a range may have been launched before it.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.replay.critical_path import CriticalPath, host_ends_ns, walk_back
from nbprof.analysis.replay.hosts import MAIN_HOST
from nbprof.analysis.replay.replay import Replay
from nbprof.analysis.time.backlog import LAUNCH_LATENCY_NS, backlog_end_ns
from nbprof.analysis.time.steps import spans_on_host
from nbprof.analysis.time.window import FEWEST_STEADY_STEPS
from nbprof.model.columns import Floats, Ints
from nbprof.model.intervals import Intervals

_ENOUGH_TASKS = 50_000
"""Steady steps are alike, so a long run is replayed only for as many as launch this much."""


class Subject(Protocol):
    before_ns: int
    """The mean step, or the window, as the report gives it."""
    recorded_ns: float
    """What `length_ns` should be with no change."""
    host_spans: Intervals
    """When the main host did its part: one span for each step, or one in all."""
    start_ns: int
    end_ns: int
    run_in_ns: int
    """Where a change should begin, for the subject to start as it would in the changed program."""

    def length_ns(self, run: Replay) -> float: ...

    def critical_path(self, run: Replay) -> CriticalPath: ...


def subject_of(process: ProcessAnalysis) -> Subject:
    offset_ns = process.trace.origin_ns - process.whole.trace.origin_ns
    return (_Steps if process.window.steps else _Window)(process, offset_ns)


class _Steps:
    """A step sets the pace from when the one before is done, until its own work is."""

    def __init__(self, process: ProcessAnalysis, offset_ns: int) -> None:
        whole, steps = process.whole, [step for step in process.steps if step.steady]
        self.before_ns = round(sum(step.elapsed_ns for step in steps) / len(steps))
        spans = spans_on_host(steps, process.trace.traced).shifted(offset_ns)
        nodes = whole.dependencies.nodes
        tasks = np.flatnonzero(nodes.is_task)
        self._tasks = tasks[np.argsort(nodes.called_ns[tasks], kind="stable")]
        self._called_ns = nodes.called_ns[self._tasks]
        launched = np.searchsorted(self._called_ns, spans.end_ns)
        count = max(FEWEST_STEADY_STEPS, int((launched - launched[0] <= _ENOUGH_TASKS).sum()))
        self.host_spans = spans = spans.take(np.arange(count))
        self._tasks = self._tasks[: launched[count - 1]]

        backlog_ns = backlog_end_ns(whole.trace, whole.host)
        began_ns, done_ns = (
            np.maximum(edge_ns, self._finished_ns(nodes.end_ns, edge_ns))
            .clip(backlog_ns)
            .astype(int)
            for edge_ns in (spans.start_ns, spans.end_ns)
        )
        self.recorded_ns = float(whole.trace.traced.covered_within(began_ns, done_ns).mean())
        self.start_ns, self.end_ns = int(began_ns[0]), int(done_ns[-1])
        self.run_in_ns = max(backlog_ns, self.start_ns - round(self.recorded_ns))

    def length_ns(self, run: Replay) -> float:
        spans = self.host_spans
        return float((self._done_ns(run, spans.end_ns) - self._done_ns(run, spans.start_ns)).mean())

    def critical_path(self, run: Replay) -> CriticalPath:
        return _path_to(run, self._tasks, run.end_ns[self._tasks], self.host_spans.end_ns[-1:])

    def _done_ns(self, run: Replay, time_ns: Ints) -> Floats:
        """Find when the host has reached these recorded times, and what it launched has run."""
        reached_ns = run.host_at(np.full(len(time_ns), MAIN_HOST), time_ns)
        done_ns: Floats = np.maximum(reached_ns, self._finished_ns(run.end_ns, time_ns))
        return done_ns.clip(min=run.traced_ns(np.array([run.since_ns])))

    def _finished_ns(self, end_ns: Ints | Floats, time_ns: Ints) -> Floats:
        finished_ns: Floats = np.maximum.accumulate(np.append(0.0, end_ns[self._tasks]))
        return finished_ns[np.searchsorted(self._called_ns, time_ns)]


class _Window:
    """It is over when the GPU has done as much as it had at its end.

    The hosts must by then have got as far as the oldest launch or wait that was still open.
    """

    def __init__(self, process: ProcessAnalysis, offset_ns: int) -> None:
        whole, spans = process.whole, process.window.spans.shifted(offset_ns)
        self.before_ns, self.recorded_ns = spans.total_ns, float(spans.total_ns)
        self.run_in_ns = self.start_ns = int(spans.start_ns[0])
        self.end_ns = end_ns = int(spans.end_ns[-1])
        graph = whole.dependencies
        nodes = graph.nodes

        def reached_ns(time_ns: int) -> int:
            return int(nodes.ready_ns[nodes.end_ns > time_ns].min(initial=time_ns))

        ends_ns = host_ends_ns(whole.trace, whole.host, graph)
        finished_ns = int(nodes.end_ns[nodes.is_task].max(initial=ends_ns.max()))
        if self.start_ns >= finished_ns:  # Only the profiler's own stop is left.
            ends_ns[MAIN_HOST] = finished_ns = end_ns
        self._hosts_ns = ends_ns.clip(max=reached_ns(end_ns))
        main_ns = self._hosts_ns[:1]
        self.host_spans = Intervals(main_ns.clip(max=reached_ns(self.start_ns)), main_ns)
        is_running = (nodes.start_ns <= end_ns) & (nodes.end_ns > self.start_ns)
        self._tasks = np.flatnonzero(nodes.is_task & is_running)
        # The window can end in a short gap between two tasks, or run on after all the work.
        done_ns = nodes.end_ns[self._tasks].max(initial=max(self.start_ns, self._hosts_ns.max()))
        gap_ns = max(0, min(end_ns, finished_ns) - int(done_ns))
        self._stall_ns = max(0, gap_ns - LAUNCH_LATENCY_NS)
        self._idle_ns = gap_ns - self._stall_ns + spans.within(finished_ns, end_ns).total_ns

    def length_ns(self, run: Replay) -> float:
        (began_ns,) = run.traced_ns(np.array([self.start_ns]))
        reached_ns = run.host_at(np.arange(len(self._hosts_ns)), self._hosts_ns)
        done_ns = self._tasks_done_ns(run).max(initial=reached_ns.max(initial=began_ns))
        return float(done_ns - began_ns + self._idle_ns + run.change.stalls * self._stall_ns)

    def critical_path(self, run: Replay) -> CriticalPath:
        return _path_to(run, self._tasks, self._tasks_done_ns(run), self._hosts_ns)

    def _tasks_done_ns(self, run: Replay) -> Floats:
        done_ns: Floats = run.end_ns[self._tasks] - run.rest_ns(
            self._tasks, np.array([self.end_ns])
        )
        return done_ns


def _path_to(run: Replay, tasks: Ints, done_ns: Floats, hosts_ns: Ints) -> CriticalPath:
    """Walk back from whichever comes last: one of the tasks, or a host at its recorded time."""
    hosts = np.arange(len(hosts_ns))
    reached_ns = run.host_at(hosts, hosts_ns)
    if done_ns.max(initial=0) > reached_ns.max():
        return walk_back(run.graph, run.last_edge, int(tasks[done_ns.argmax()]))
    slowest = reached_ns.argmax()
    wait = run.graph.last_wait(hosts, hosts_ns)[slowest]
    return walk_back(run.graph, run.last_edge, int(wait), int(hosts_ns[slowest]))
