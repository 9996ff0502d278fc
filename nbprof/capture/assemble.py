"""Joining the framework's trace and nbprof's own logs into one trace."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from nbprof.capture.controller import FAULT_AS_REASON, WHAT_A_STEP_IS, Controller
from nbprof.capture.lines.clock_map import on_our_clock
from nbprof.capture.lines.line_log import build_line_log
from nbprof.capture.lines.own_magics import erase_own_magics
from nbprof.capture.lines.spans import SpanRecorder
from nbprof.capture.overhead import overhead_of
from nbprof.model.columns import NONE, Mask
from nbprof.model.events import Events, Kind, Lane, launch_rows
from nbprof.model.intervals import Intervals
from nbprof.model.markers import StepMark
from nbprof.model.notes import Note
from nbprof.model.trace import Gaps, Trace
from nbprof.units import counted, duration

_BUSY_THREADS_SHARE, _BUSY_THREADS_NS = 0.2, 10_000_000


def assemble(
    controller: Controller,
    start_ns: int,
    end_ns: int,
    pauses: Sequence[tuple[int, int]],
    notes: Sequence[Note],
    unix_offset_ns: int,
) -> Trace:
    """Build the trace, which lasts until the GPU has finished too.

    The given times and the result's origin are on nbprof's clock. Adding `unix_offset_ns` to
    them gives Unix time.
    """
    session, tracker, faults = controller.session, controller.tracker, controller.faults
    exported, untraced_reason = None, controller.untraced_reason
    try:
        if session and (read := session.read()):
            exported = on_our_clock(read, session.clock_marks, unix_offset_ns)
    except Exception as fault:
        faults.add("read the framework's trace", fault)
        untraced_reason = FAULT_AS_REASON
    recorded = exported or Trace.untraced(0, 0, None)
    events = recorded.events
    saw_the_runtime = bool((events.kind == Kind.RUNTIME).any())
    if session:
        # These are nbprof's own calls, and those of threads that ran on while tracing stopped.
        is_outside = (events.end_ns < session.start_ns) | (events.start_ns >= session.stop_ns)
        events = _without_calls(events, is_outside)
    left_out = [*tracker.displays.spans_ns]
    if tracker.logs_lines:
        with faults.contained("leave out its own magics"):
            left_out += erase_own_magics(tracker.main, tracker.sources)
    events = _without_spans(events, left_out, tracker.main.thread_id, recorded.lanes)
    is_work = events.on_device | (events.kind == Kind.OPERATOR)
    end_ns = int(events.end_ns[is_work].max(initial=max(start_ns, end_ns)))

    traced = Intervals.union([], [])
    if session and exported:
        first_ns, last_ns = max(session.start_ns, start_ns), min(session.stop_ns, end_ns)
        # With --stack, PyTorch also records our own calls on either side of the user's code.
        is_outside = (events.end_ns <= first_ns) | (events.start_ns >= end_ns)
        # If it starts in mid-cell, it gives wrong ends to the calls that were already open.
        is_outside |= (events.start_ns < first_ns) & _on_thread(
            events, tracker.main.thread_id, recorded.lanes
        )
        events = events.take(~(is_outside & (events.kind == Kind.PYTHON)))
        events = events.clipped(first_ns, end_ns)
        traced = _traced_time(events, [first_ns, last_ns], sorted([*pauses, *left_out]))

    strings = list(recorded.strings)
    lanes = [replace(lane, process=os.getpid()) for lane in recorded.lanes]
    if len(tracker.modules):  # With --stack, Kineto has recorded the same calls under worse names.
        events = events.take(events.kind != Kind.MODULE)
    modules = _span_events(tracker.modules, Kind.MODULE, strings, lanes)
    annotations = _span_events(tracker.annotations, Kind.ANNOTATION, strings, lanes)
    events = Events.concatenate([events, modules, annotations])

    line_log, line_notes = None, list[Note]()
    if tracker.logs_lines:
        line_lanes = [_lane_of(recorder.thread_id, lanes) for recorder in tracker.recorders]
        with faults.contained("build the table of lines"):
            line_log, line_notes = build_line_log(tracker, line_lanes, start_ns, end_ns)
    has_a_context = controller.backends.have_a_context()
    trace = Trace(
        events=events,
        strings=tuple(strings),
        lanes=tuple(lanes),
        origin_ns=start_ns,
        wall_ns=end_ns - start_ns,
        traced=traced,
        details=recorded.details,
        devices=recorded.devices,
        provenance=replace(
            recorded.provenance, made_by="nbprof", options=controller.options.flags_with_overhead()
        ),
        settings=replace(recorded.settings, cpu_count=_usable_cores()),
        memory=replace(
            recorded.memory,
            shapes_kept_tensors=any(backend.keeps_tensors for backend in controller.backends),
        ),
        step_marks=tuple(tracker.step_marks),
        update_marks=_update_marks(controller),
        compiles=tuple(tracker.compiles),
        signposts=tuple(tracker.signposts.signposts),
        gaps=Gaps(
            truncated=recorded.gaps.truncated or controller.cut_reason is not None,
            untraced_reason=untraced_reason,
            gpu_unobserved=controller.missed_gpu_work or (has_a_context and not saw_the_runtime),
            gpu_gap_explained=recorded.gaps.gpu_gap_explained,
        ),
        notes=(
            *_tracing_notes(controller, start_ns),
            *recorded.notes,
            *tracker.notes,
            *line_notes,
            *notes,
        ),
    )
    if session and exported:
        with faults.contained("estimate its overhead"):
            speed_ns = median(controller.speeds_ns)
            overhead = overhead_of(trace, controller.hook_counts, controller.step_times, speed_ns)
            trace = replace(trace, overhead=overhead)
        assert controller.backend
        trace = controller.backend.completed(trace, session.start_ns, min(session.stop_ns, end_ns))
        unseen = _unseen_work(trace, controller)
        notes = (*_side_notes(trace, unseen), *trace.notes)
        trace = replace(trace.with_gaps(has_unseen_threads=bool(unseen)), notes=notes)
    return replace(trace.clipped(start_ns, end_ns).shifted(-start_ns), line_log=line_log)


def _without_spans(
    events: Events, spans_ns: Sequence[tuple[int, int]], thread_id: int, lanes: Sequence[Lane]
) -> Events:
    """Drop what a thread did in these spans, as to show a cell's value or to run our magics."""
    if not spans_ns:
        return events
    spans = Intervals.union(*zip(*spans_ns, strict=True))
    return _without_calls(
        events, _on_thread(events, thread_id, lanes) & (spans.index_at(events.start_ns) != NONE)
    )


def _on_thread(events: Events, thread_id: int, lanes: Sequence[Lane]) -> Mask:
    return np.array([lane.id == str(thread_id) for lane in lanes], bool)[events.lane]


def _without_calls(events: Events, is_unwanted: Mask) -> Events:
    """Drop the host's events among these, and the GPU work that they launched."""
    is_call, launch = is_unwanted & ~events.on_device, launch_rows(events)
    return events.take(~(is_call | (is_call[launch] & (launch != NONE))))


def _usable_cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def _update_marks(controller: Controller) -> tuple[StepMark, ...]:
    times_ns, skipped = controller.tracker.updates_ns, controller.skipped.updates
    ends = (end - skipped for end in controller.tracker.steps.ends_since(skipped))
    return tuple(StepMark(times_ns[end - 1]) for end in ends if end <= len(times_ns))


def _unseen_work(trace: Trace, controller: Controller) -> str | None:
    """Say what the threads that were not traced did, if it was much."""
    events, threads = trace.events, controller.other_threads
    if threads is None:
        return None
    launch, main = launch_rows(events), str(controller.tracker.main.thread_id)
    others = [i for i, lane in enumerate(trace.lanes) if lane.id != main]
    unseen = np.setdiff1d(others, events.lane[events.rows(Kind.OPERATOR)])
    if np.isin(events.lane[launch[launch != NONE]], unseen).any():
        return "launched GPU work"
    is_much = threads.cpu_ns > max(_BUSY_THREADS_SHARE * trace.traced.total_ns, _BUSY_THREADS_NS)
    return f"used {duration(threads.cpu_ns)} of CPU time" if is_much else None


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


def _traced_time(
    events: Events, span_ns: Sequence[int], pauses: Sequence[tuple[int, int]]
) -> Intervals:
    """The span less the pauses between cells, plus whatever the GPU did during or after them."""
    first_ns, last_ns = min(span_ns), max(span_ns)
    edges = np.array([first_ns, *(edge for pause in pauses for edge in pause), last_ns])
    edges = edges.clip(first_ns, last_ns)
    work = events.take(events.on_device)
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
    name = name + len(strings)
    strings += spans.names
    spans.clear()
    return Events.of(start_ns, end_ns=end_ns.clip(start_ns), kind=kind, name=name, lane=lane)


def _lane_of(thread_id: int, lanes: list[Lane]) -> int:
    lane = Lane(str(thread_id), process=os.getpid())
    if lane not in lanes:
        lanes.append(lane)
    return lanes.index(lane)


def _tracing_notes(controller: Controller, start_ns: int) -> list[Note]:
    session = controller.session
    if session is None or controller.backend is None:
        return []
    notes = [*controller.backends.notes(controller.backend), *session.notes]
    began = (session.start_ns - start_ns) / 1e9
    if controller.cut_reason:
        text = (
            f"Only the time up to {duration(session.stop_ns - start_ns)} was traced, and the code "
            f"ran on: tracing ended because {controller.cut_reason}. "
            f"Stopping it took {duration(controller.stopping_ns)}."
        )
        notes.append(Note("cut", text, warning=True))
    elif wanted := controller.options.steps:
        steps = controller.tracker.steps.count_since(controller.skipped)
        took = f"only {counted(steps, 'step')}" if steps else f"no steps ({WHAT_A_STEP_IS})"
        if steps < wanted:
            text = f"--steps {wanted} had no effect: the traced code took {took}."
            notes.append(Note("steps-not-reached", text, warning=not steps))
    if began > 0:
        notes.append(
            Note(
                "late-start",
                f"Operators were traced from {began:.2f} s, {controller.start_reason}.",
            )
        )
    if controller.missed_gpu_work:
        text = "Another library or thread began using the GPU first; that work was not traced."
        notes.append(
            Note("gpu-work-missed", f"{text} Run the code again, or use --force.", warning=True)
        )
    if session.on_gpu:
        notes.append(
            Note(
                "slower-launches",
                "After tracing, GPU launches can stay slower until the process restarts.",
            )
        )
    return notes
