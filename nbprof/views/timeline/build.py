"""Which lanes a timeline has, and in what order."""

from __future__ import annotations

from nbprof.analysis.findings.diagnosis import Problem
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis
from nbprof.model.intervals import Intervals
from nbprof.views.timeline.counter_lanes import allocator_lanes, counter_lanes
from nbprof.views.timeline.diagnosis_lanes import (
    idle_lanes,
    signpost_lanes,
    step_lanes,
    worker_lanes,
)
from nbprof.views.timeline.event_lanes import EventLanes
from nbprof.views.timeline.flame import Flame
from nbprof.views.timeline.job import join_ranks
from nbprof.views.timeline.labels import Labels
from nbprof.views.timeline.origins import Origins
from nbprof.views.timeline.parts import Timeline, TimelineLane
from nbprof.views.timeline.source_lanes import LineCalls, source_lanes

# The main and autograd threads go above the GPU. Others go below, to keep the GPU in sight.
_THREADS_ON_TOP = 2


def build_timeline(analysis: Analysis) -> Timeline:
    problems = analysis.diagnosis.problems
    timelines = (
        _of_process(process, [each for each in problems if each.process == index], analysis.traced)
        for index, process in enumerate(analysis.processes)
    )
    return join_ranks(analysis, timelines) if analysis.is_job else next(timelines)


def _of_process(process: ProcessAnalysis, problems: list[Problem], traced: Intervals) -> Timeline:
    trace = process.trace
    labels = Labels(trace, process.links)
    lines = LineCalls.of(trace.line_log, labels.of_line)
    origins = Origins(process, labels, lines, problems)
    flame = Flame(process, labels, lines)
    lanes: tuple[TimelineLane, ...] = tuple(allocator_lanes(process))
    if not trace.is_memory_snapshot:
        events = EventLanes(process, labels.of_event, origins.of_event, flame.of_event)
        source = source_lanes(trace, lines, flame.of_line_call, events.thread_names)
        threads = events.threads()
        lanes = (
            *step_lanes(process, labels),
            *signpost_lanes(process, labels),
            *events.annotations(),
            *source[:1],
            *sorted(threads[:_THREADS_ON_TOP], key=lambda lane: int(lane.rows[0].start_ns[0])),
            *events.collectives(),
            *events.streams(),
            *idle_lanes(process, labels, origins, traced),
            *worker_lanes(process, labels),
            *lanes,
            *counter_lanes(process),
            *source[1:],
            *threads[_THREADS_ON_TOP:],
            *events.python_calls(),
        )
    return Timeline(trace.wall_ns, trace.traced, lanes, labels.all, origins.all, flame.frames)
