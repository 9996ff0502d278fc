"""Joining the framework's trace and nbprof's own logs into one trace."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from nbprof.capture.lines.line_log import build_line_log
from nbprof.capture.lines.own_magics import erase_own_magics
from nbprof.capture.lines.spans import SpanRecorder
from nbprof.capture.logs import Logs
from nbprof.capture.overhead import overhead_of
from nbprof.capture.stretch import TracedStretch
from nbprof.model.columns import NONE, Mask
from nbprof.model.events import Events, Kind, Lane, launch_rows
from nbprof.model.facts import Facts
from nbprof.model.intervals import Intervals
from nbprof.model.markers import StepSigns
from nbprof.model.notes import Note
from nbprof.model.run import Run
from nbprof.model.trace import Trace
from nbprof.units import duration

_BUSY_THREADS_SHARE, _BUSY_THREADS_NS = 0.2, 10_000_000

_Spans = Sequence[tuple[int, int]]


def assemble(logs: Logs, stretch: TracedStretch, export: Trace | None, facts: Facts) -> Trace:
    """Build the trace, which lasts until the GPU has finished too.

    `export` is what the framework traced, if anything. Its times, and the result's origin, are on
    nbprof's clock.
    """
    own_spans = _own_spans(logs)
    trace = _with_gaps(export or Trace.untraced(0, 0, None), stretch)
    trace = _without_own_calls(trace, stretch, own_spans, logs.main.thread_id)
    events = trace.events
    is_work = events.on_device | (events.kind == Kind.OPERATOR)
    start_ns = logs.start_ns
    end_ns = int(events.end_ns[is_work].max(initial=max(start_ns, logs.end_ns)))
    if export:
        trace = _within_stretch(trace, logs, stretch, end_ns, own_spans)
    trace = _with_logs(trace, logs, stretch, facts)
    if export:
        trace = _with_costs(trace, logs, stretch)
    trace = trace.clipped(start_ns, end_ns).shifted(-start_ns)
    trace = _with_lines(replace(trace, origin_ns=start_ns, wall_ns=end_ns - start_ns), logs)
    return replace(trace, notes=(*trace.notes, *_notes_on_cut_marks(logs)))


def _own_spans(logs: Logs) -> _Spans:
    """Find when the recording thread showed a cell's value or ran our magics."""
    if logs.has_lines:
        with logs.faults.contained("leave out its own magics"):
            logs.displays_ns += erase_own_magics(logs.main, logs.sources)
    return logs.displays_ns


def _with_gaps(trace: Trace, stretch: TracedStretch) -> Trace:
    saw_the_runtime = bool((trace.events.kind == Kind.RUNTIME).any())
    return trace.with_gaps(
        truncated=trace.gaps.truncated or stretch.cut_reason is not None,
        untraced_reason=stretch.untraced_reason,
        gpu_unobserved=stretch.missed_gpu_work or (stretch.has_a_context and not saw_the_runtime),
    )


def _without_own_calls(
    trace: Trace, stretch: TracedStretch, own_spans: _Spans, thread_id: int
) -> Trace:
    """Drop nbprof's calls, those of threads that ran on while tracing stopped, and their work."""
    events = trace.events
    is_unwanted = (events.end_ns < stretch.start_ns) | (events.start_ns >= stretch.stop_ns)
    if own_spans:
        spans = Intervals.union(*zip(*own_spans, strict=True))
        is_unwanted |= _on_thread(trace, thread_id) & (spans.index_at(events.start_ns) != NONE)
    is_call, launch = is_unwanted & ~events.on_device, launch_rows(events)
    return replace(trace, events=events.take(~(is_call | (is_call[launch] & (launch != NONE)))))


def _within_stretch(
    trace: Trace, logs: Logs, stretch: TracedStretch, end_ns: int, own_spans: _Spans
) -> Trace:
    """Cut the events to the time that was traced, and state that time."""
    events = trace.events
    first_ns, last_ns = max(stretch.start_ns, logs.start_ns), min(stretch.stop_ns, end_ns)
    # With --stack, PyTorch also records our own calls on either side of the user's code.
    is_outside = (events.end_ns <= first_ns) | (events.start_ns >= end_ns)
    # If it starts in mid-cell, it gives wrong ends to the calls that were already open.
    is_outside |= (events.start_ns < first_ns) & _on_thread(trace, logs.main.thread_id)
    events = events.take(~(is_outside & (events.kind == Kind.PYTHON))).clipped(first_ns, end_ns)
    is_xlas = np.array([bool(each.hlo_op) for each in trace.details] + [False])[events.details]
    queued = events.take(events.on_device | is_xlas)
    traced = _traced_time(queued, [first_ns, last_ns], sorted([*logs.pauses_ns, *own_spans]))
    return replace(trace, events=events, traced=traced)


def _with_logs(trace: Trace, logs: Logs, stretch: TracedStretch, facts: Facts) -> Trace:
    """Add all that nbprof logged, but for the lines."""
    events, strings = trace.events, list(trace.strings)
    lanes = [replace(lane, process=os.getpid()) for lane in trace.lanes]
    if len(logs.modules):  # With --stack, Kineto has recorded the same calls under worse names.
        events = events.take(events.kind != Kind.MODULE)
    modules = _span_events(logs.modules, Kind.MODULE, strings, lanes)
    annotations = _span_events(logs.annotations, Kind.ANNOTATION, strings, lanes)
    flags = stretch.options.flags_with_overhead()
    return replace(
        trace.with_settings(cpu_count=_usable_cores()),
        events=Events.concatenate([events, modules, annotations]),
        strings=tuple(strings),
        lanes=tuple(lanes),
        provenance=replace(trace.provenance, made_by="nbprof", options=flags),
        step_marks=tuple(logs.step_marks),
        step_signs=_step_signs(logs) if stretch.has_begun else StepSigns(),
        batch_sizes=tuple(logs.batch_sizes),
        facts=replace(
            facts,
            host_samples=tuple(stretch.host.samples) if stretch.host else (),
            switch_interval_ns=round(sys.getswitchinterval() * 1e9),
        ),
        run=_run(logs, stretch),
        compiles=(*trace.compiles, *logs.compiles),
        signposts=tuple(logs.signposts.signposts),
        notes=(*stretch.notes, *_notes_on_stretch(logs, stretch), *trace.notes, *logs.notes),
    )


def _run(logs: Logs, stretch: TracedStretch) -> Run | None:
    log, stop = logs.steps.run, logs.stop
    if not (log.steps or stop.has_stopped):
        return None
    is_whole = stop.has_stopped or stretch.sees_all_steps
    length = stop.length if stop.has_stopped else None
    return Run(log.rows(), is_whole, log.device, was_stopped=stop.has_stopped, length=length)


def _with_costs(trace: Trace, logs: Logs, stretch: TracedStretch) -> Trace:
    """Add what tracing cost, and what the choice of options has hidden or distorted."""
    with logs.faults.contained("estimate its overhead"):
        overhead = overhead_of(trace, stretch.hook, logs.steps.pace, median(logs.speeds_ns))
        trace = replace(trace, overhead=overhead)
    unseen = _unseen_work(trace, stretch.untraced_threads_cpu_ns, logs.main.thread_id)
    notes = (*_side_notes(trace, unseen), *trace.notes)
    return replace(trace.with_gaps(has_unseen_threads=bool(unseen)), notes=notes)


def _with_lines(trace: Trace, logs: Logs) -> Trace:
    if logs.has_lines:
        lanes = list(trace.lanes)
        line_lanes = [_lane_of(thread.thread_id, lanes) for thread in logs.threads]
        start_ns, end_ns = trace.origin_ns, trace.origin_ns + trace.wall_ns
        with logs.faults.contained("build the table of lines"):
            log, notes = build_line_log(logs, line_lanes, start_ns, end_ns)
            return replace(trace, lanes=tuple(lanes), line_log=log, notes=(*trace.notes, *notes))
    return trace


def _on_thread(trace: Trace, thread_id: int) -> Mask:
    return np.array([lane.id == str(thread_id) for lane in trace.lanes], bool)[trace.events.lane]


def _usable_cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def _step_signs(logs: Logs) -> StepSigns:
    return StepSigns(*(tuple(map(int, column)) for column in zip(*logs.steps.signs, strict=True)))


def _unseen_work(trace: Trace, cpu_ns: int | None, thread_id: int) -> str | None:
    """Say what the threads that were not traced did, if it was much."""
    if cpu_ns is None:
        return None
    events, launch = trace.events, launch_rows(trace.events)
    others = [i for i, lane in enumerate(trace.lanes) if lane.id != str(thread_id)]
    unseen = np.setdiff1d(others, events.lane[events.rows(Kind.OPERATOR)])
    if np.isin(events.lane[launch[launch != NONE]], unseen).any():
        return "launched GPU work"
    is_much = cpu_ns > max(_BUSY_THREADS_SHARE * trace.traced.total_ns, _BUSY_THREADS_NS)
    return f"used {duration(cpu_ns)} of CPU time" if is_much else None


def _side_notes(trace: Trace, unseen_work: str | None) -> Iterator[Note]:
    """Warn of what the choice of options has hidden or distorted."""
    if unseen_work:
        text = f"Other threads {unseen_work}, but their operators and lines were not traced"
        yield Note("threads-untraced", f"{text}; --threads traces them.", warning=True)
    if trace.memory.shapes_kept_tensors:
        text = (
            "With --shapes, PyTorch keeps the tensors of torch.func's transforms until tracing "
            "ends, so this run used more memory than it would otherwise."
        )
        yield Note("shapes-kept-tensors", text, warning=True)


def _traced_time(work: Events, span_ns: Sequence[int], pauses: _Spans) -> Intervals:
    """The span less the pauses between cells, plus the queued work during or after them."""
    first_ns, last_ns = min(span_ns), max(span_ns)
    edges = np.array([first_ns, *(edge for pause in pauses for edge in pause), last_ns])
    edges = edges.clip(first_ns, last_ns)
    # A queue that drains after its cell has ended was watched throughout, gaps included.
    cell = (np.searchsorted(edges[::2], work.start_ns, "right") - 1).clip(0)
    np.maximum.at(edges[1::2], cell, work.end_ns)
    lasts = edges[1::2] > edges[::2]
    return Intervals.union(edges[::2][lasts], edges[1::2][lasts])


def _span_events(spans: SpanRecorder, kind: Kind, strings: list[str], lanes: list[Lane]) -> Events:
    """Turn the spans into events, and add their names and threads to `strings` and `lanes`."""
    thread, name, start_ns, end_ns = np.array(spans.log, np.int64).reshape(-1, 4).T
    threads, thread_index = np.unique(thread, return_inverse=True)
    lane = np.array([_lane_of(thread_id, lanes) for thread_id in threads], np.int32)[thread_index]
    role = np.array([NONE if role is None else role for _, role in spans.names], np.int8)[name]
    name = name + len(strings)
    strings += [text for text, _ in spans.names]
    return Events.of(
        start_ns, end_ns=end_ns.clip(start_ns), kind=kind, name=name, lane=lane, role=role
    )


def _lane_of(thread_id: int, lanes: list[Lane]) -> int:
    lane = Lane(str(thread_id), process=os.getpid())
    if lane not in lanes:
        lanes.append(lane)
    return lanes.index(lane)


def _notes_on_stretch(logs: Logs, stretch: TracedStretch) -> Iterator[Note]:
    if not stretch.has_begun:
        return
    wanted = stretch.options.steps or 0
    if stretch.cut_reason and not logs.stop.has_stopped:
        text = (
            f"Only the time up to {duration(stretch.stop_ns - logs.start_ns)} was traced, and the "
            f"code ran on: tracing ended because {stretch.cut_reason}. "
            f"Stopping it took {duration(stretch.stopping_ns)}."
        )
        yield Note("cut", text, warning=not (wanted and logs.steps.count >= wanted))
    elif (steps := logs.steps).count < wanted:
        found = f"only {steps.count_in_words}" if steps.count else steps.count_in_words
        text = f"--steps {wanted} had no effect: while tracing, it counted {found}."
        yield Note("steps-not-reached", text, warning=not steps.count)
    if (began := (stretch.start_ns - logs.start_ns) / 1e9) > 0:
        yield Note("late-start", f"Operators were traced from {began:.2f} s, {stretch.waited_for}.")
    if stretch.missed_gpu_work:
        text = "Tracing began after the line that first used the GPU, so any work there is missing."
        yield Note("gpu-work-missed", f"{text} --force starts at once.")
    if stretch.on_gpu:
        text = "After tracing, GPU launches can stay slower until the process restarts."
        yield Note("slower-launches", text)


def _notes_on_cut_marks(logs: Logs) -> Iterator[Note]:
    if dropped := logs.dropped_annotations:
        yield Note("marks-cut", f"{dropped:,} annotations outside the trace were cut.")
    if dropped := logs.signposts.dropped:
        yield Note("marks-cut", f"The last {dropped:,} signposts were cut.")
