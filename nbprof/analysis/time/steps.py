"""Finding the steps of a loop, and telling warm-up from steady state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nbprof.analysis.core.host import OPTIMIZER_STEP, PROFILER_STEP, HostEvents
from nbprof.analysis.core.names import annotated
from nbprof.model.columns import NONE, Ints, sum_by
from nbprof.model.intervals import Intervals
from nbprof.model.steps import StepCounter
from nbprof.model.trace import Trace

_SLOWER_THAN_STEADY = 1.5
_FEWEST_FOR_OUTLIERS = 15
_FEWEST_OUTLIERS = 2
_OUTLIER_FACTOR = 2
_LEAST_EXCESS_NS = 5_000_000
"""An outlier must be this much slower. The operating system alone can cause smaller delays."""


@dataclass(frozen=True)
class StepRow:
    index: int
    start_ns: int
    wall_ns: int
    """The step's duration on the host, which can run far ahead of the GPU."""
    gpu_ns: int
    """The work that the step launched, whenever it ran."""
    elapsed_ns: int
    """The time from the previous step's end to this one's, once host and GPU have both finished."""
    done_ns: int
    warmup: bool
    steady: bool
    """False for warm-up, and for the empty last step that PyTorch's profiler can leave."""


def find_steps(trace: Trace, host: HostEvents) -> list[StepRow]:
    start_ns, end_ns = _boundaries(trace, host)
    if not len(start_ns):
        return []
    events = trace.events
    work = np.flatnonzero(events.on_device & (host.time_ns != NONE))
    step = np.searchsorted(start_ns, host.time_ns[work], "right") - 1
    step[host.time_ns[work] >= end_ns[step]] = NONE
    gpu_ns = sum_by(step, events.duration_ns[work], len(start_ns))

    done_ns = end_ns.copy()
    np.maximum.at(done_ns, step[step != NONE], events.end_ns[work][step != NONE])
    done_ns = np.maximum.accumulate(done_ns)
    began_ns = np.maximum(start_ns, np.append(_backlog_end_ns(trace, host), done_ns[:-1]))
    elapsed_ns = trace.traced.covered_within(began_ns.clip(max=done_ns), done_ns)
    wall_ns = trace.traced.covered_within(start_ns, end_ns)

    calls_ns = np.sort(events.start_ns[host.dispatching])
    has_work = np.searchsorted(calls_ns, end_ns) > np.searchsorted(calls_ns, start_ns)
    count = len(start_ns) - int(has_work[:-1].any() and not has_work[-1])
    warmups = _warmup_steps(elapsed_ns[:count])
    figures = np.column_stack([start_ns, wall_ns, gpu_ns, elapsed_ns, done_ns]).tolist()
    return [
        StepRow(index, start, wall, gpu, elapsed, done, index < warmups, warmups <= index < count)
        for index, (start, wall, gpu, elapsed, done) in enumerate(figures)
    ]


def steady_paces_ns(steps: Sequence[StepRow]) -> Ints:
    return np.array([step.elapsed_ns for step in steps if step.steady], np.int64)


def outlier_steps(steps: Sequence[StepRow]) -> Intervals:
    """Find the steady steps that took far longer than most, if there are several."""
    paces_ns = steady_paces_ns(steps)
    if len(paces_ns) < _FEWEST_FOR_OUTLIERS:
        return Intervals.union([], [])
    median_ns, done_ns = np.median(paces_ns), np.array([s.done_ns for s in steps if s.steady])
    is_slow = (paces_ns > _OUTLIER_FACTOR * median_ns) & (paces_ns - median_ns >= _LEAST_EXCESS_NS)
    is_slow &= is_slow.sum() >= _FEWEST_OUTLIERS
    return Intervals((done_ns - paces_ns)[is_slow], done_ns[is_slow])


def _backlog_end_ns(trace: Trace, host: HostEvents) -> int:
    """Find when the GPU finished what had been queued before the trace began."""
    events = trace.events
    launched = events.on_device & (host.time_ns != NONE)
    before = events.start_ns < events.start_ns[launched].min(initial=trace.wall_ns)
    return int(events.end_ns[events.on_device & before].max(initial=0)) if launched.any() else 0


def _boundaries(trace: Trace, host: HostEvents) -> tuple[Ints, Ints]:
    """Find the steps' starts and ends.

    They come from the first available of: nbprof.step(), ProfilerStep, optimizer steps and loader
    calls.
    """
    events = trace.events
    if trace.step_marks:
        return _ending_at(trace, np.array([mark.time_ns for mark in trace.step_marks]))
    marked = np.flatnonzero(annotated(trace, PROFILER_STEP))
    marked = marked[np.argsort(events.start_ns[marked], kind="stable")]
    marked = marked[np.sort(np.unique(events.name[marked], return_index=True)[1])]
    if len(marked):
        return events.start_ns[marked], events.end_ns[marked]

    # By thread: a union over threads would merge the steps of concurrent optimizers.
    on_main = events.lane == host.main_lane
    updates_ns = Intervals.of(events, annotated(trace, OPTIMIZER_STEP) & on_main).end_ns
    batches = Intervals.of(events, host.loading & on_main)
    if not len(updates_ns):
        return _batches(trace, host, batches)
    counter = StepCounter(trace.updates_per_step)
    for updates in np.searchsorted(updates_ns, batches.start_ns, "right").tolist():
        counter.updates = updates
        counter.begin_batch()
    per_step = max(counter.updates_per_step, 1)
    return _ending_at(trace, updates_ns[per_step - 1 :: per_step])


def _ending_at(trace: Trace, end_ns: Ints) -> tuple[Ints, Ints]:
    """Make steps that end at these times. The first begins with the trace, set-up included."""
    first_ns = trace.traced.start_ns[:1]
    end_ns = end_ns[end_ns > first_ns[0]] if len(first_ns) else end_ns[:0]
    return np.concatenate([first_ns, end_ns])[:-1], end_ns


def _batches(trace: Trace, host: HostEvents, calls: Intervals) -> tuple[Ints, Ints]:
    """Make a step of each loader call and the work after it. An epoch's last call has none."""
    events = trace.events
    is_work = host.dispatching
    work_ns = np.sort(events.start_ns[is_work]) if len(calls) else calls.start_ns
    if not len(work_ns):
        return work_ns, work_ns
    end_ns = np.append(calls.start_ns[1:], events.end_ns[is_work].max())
    has_work = np.searchsorted(work_ns, end_ns) > np.searchsorted(work_ns, calls.end_ns)
    return calls.start_ns[has_work], end_ns[has_work]


def _warmup_steps(elapsed_ns: Ints) -> int:
    """Count the leading steps that are much slower than the later half."""
    half = len(elapsed_ns) // 2
    is_slow = elapsed_ns[:half] > _SLOWER_THAN_STEADY * np.median(elapsed_ns[half:])
    is_slow[:1] |= is_slow[1:2].any()  # The second step can be the one that tunes or records.
    return int(np.argmin(np.append(is_slow, False)))
