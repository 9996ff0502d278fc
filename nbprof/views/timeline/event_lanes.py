"""The lanes of recorded events: annotations, host threads and GPU streams."""

from __future__ import annotations

import itertools

import numpy as np

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.steps import spans_on_host
from nbprof.model.columns import NONE, Ints, Mask
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Role
from nbprof.views.report.profile.overview import busy_in_words
from nbprof.views.timeline.parts import SliceLane, Slices
from nbprof.views.timeline.rows import stacked

_HOST_HINT = "What one thread called on the CPU: modules, operators, and calls into the driver"


class EventLanes:
    def __init__(self, process: ProcessAnalysis, label: Ints, origin: Ints, frame: Ints) -> None:
        self._process, self._events = process, process.trace.events
        self._is_host_collective = np.zeros(len(self._events), bool)
        self._is_host_collective[process.collectives] = True
        self._is_host_collective &= ~self._events.on_device
        self.thread_names = _thread_names(process)
        launch = process.links.launch
        launches = np.unique(launch[launch != NONE])
        flow_out = np.full(len(launch) + 1, NONE, np.int32)  # NONE indexes the spare slot.
        flow_out[launches] = np.arange(len(launches))
        self._slices = Slices.of(
            self._events.start_ns,
            self._events.end_ns,
            label,
            origin=origin,
            frame=frame,
            flow_out=flow_out[:-1],
            flow_in=flow_out[launch],
            size_bytes=self._events.size_bytes,
            step=_launching_steps(process),
            **_tallies(process),
        )

    def annotations(self) -> list[SliceLane]:
        trace, shown = self._process.trace, self._events.kind == Kind.ANNOTATION
        if not trace.step_marks:  # Then the profiler's steps are the lane of steps.
            shown &= ~self._events.has(Role.PROFILER_STEP)
        rows = stacked(self._slices.take(shown & ~self._is_host_collective))
        hint = "Ranges that the code or the framework named"
        return [SliceLane("Annotations", rows, hint=hint)] if rows else []

    def collectives(self) -> list[SliceLane]:
        """Build the lane of the collectives that ran on the CPU, as gloo's do."""
        rows = stacked(self._slices.take(self._is_host_collective))
        hint = "Exchanges with the other ranks, on the CPU"
        return [SliceLane("Collectives", rows, "", hint, "Collectives")] if rows else []

    def threads(self) -> list[SliceLane]:
        """Build a lane for each host thread, with the busiest first."""
        kind = self._events.kind
        is_work = (kind == Kind.OPERATOR) | (kind == Kind.MODULE) | (kind == Kind.RUNTIME)
        # Waits and the like are also recorded on lanes of their own, which are not threads.
        threads = np.unique(self._events.lane[is_work])
        shown = is_work | ((kind == Kind.OTHER) & np.isin(self._events.lane, threads))
        on_gpu = bool(self._process.devices)
        return [
            SliceLane(
                "Host", rows, self.thread_names[id], _HOST_HINT, "Host", in_overview=not on_gpu
            )
            for id, rows in self._by_lane(shown & ~self._is_host_collective)
        ]

    def python_calls(self) -> list[SliceLane]:
        calls = self._by_lane(self._events.kind == Kind.PYTHON)
        hint = "Every Python call, in libraries too"
        return [
            SliceLane("Python", rows, self.thread_names[id], hint, size="collapsed")
            for id, rows in calls
        ]

    def streams(self) -> list[SliceLane]:
        if self._process.coverage.status == "missing" and not self._process.devices:
            return [SliceLane("GPU", (), "not captured", incomplete=True)]
        return [lane for device in self._process.devices for lane in self._streams_of(device)]

    def _streams_of(self, device: int) -> list[SliceLane]:
        trace, incomplete = self._process.trace, self._process.coverage.status != "complete"
        here = np.array([lane.device == device for lane in trace.lanes])
        streams = [
            (id, rows, _covered(rows)) for id, rows in self._by_lane(here[self._events.lane])
        ]
        streams.sort(key=lambda stream: -stream[2].total_ns)
        name, model = f"GPU {device}", trace.devices.info_of(device).name or "GPU"
        return [
            SliceLane(
                title=name,
                rows=rows,
                caption=f"stream {id} · {busy_in_words(self._process, busy)}",
                hint=f"The kernels and copies of one queue on this {model}",
                group=name,
                incomplete=incomplete,
                on_gpu=True,
                in_overview=True,
                size="normal" if position else "tall",
            )
            for position, (id, rows, busy) in enumerate(streams)
        ]

    def _by_lane(self, shown: Mask) -> list[tuple[str, tuple[Slices, ...]]]:
        """Group these events by lane. Return each lane's id and rows, most events first."""
        events = np.flatnonzero(shown)
        lane = self._events.lane[events]
        counts = np.bincount(lane)
        members = np.split(events[np.argsort(lane, kind="stable")], np.cumsum(counts)[:-1])
        return [
            (self._process.trace.lanes[index].id, stacked(self._slices.take(members[index])))
            for index in np.argsort(-counts, kind="stable")
            if counts[index]
        ]


def _thread_names(process: ProcessAnalysis) -> dict[str, str]:
    """Name each thread by its id. The ids mean nothing to a reader, and can be negative."""
    lanes, events = process.trace.lanes, process.events
    backward = set(np.unique(events.lane[events.forward_thread > 0]).tolist())
    names, numbers = {}, itertools.count(2)
    for index, lane in enumerate(lanes):
        if index == process.host.main_lane:
            names[lane.id] = "main thread"
        elif lane.device is None and lane.id not in names:
            names[lane.id] = "backward thread" if index in backward else f"thread {next(numbers)}"
    return names


def _launching_steps(process: ProcessAnalysis) -> Ints:
    work, step = process.events.on_device, np.full(len(process.events), NONE, np.int32)
    steps = spans_on_host(process.steps, process.trace.traced)
    step[work] = steps.index_at(process.host.time_ns[work])
    return step


def _tallies(process: ProcessAnalysis) -> dict[str, Ints]:
    """Mark the events that the tables count, and those whose time they add."""
    # The tables leave out a module's calls in a backward pass, which are in no nesting.
    counted = np.append(~process.events.is_a(Kind.MODULE), False).astype(np.int8)
    timed = counted.copy()
    for calls in (process.links.modules, process.links.operators):
        counted[calls.rows] = 1  # NONE indexes the spare slot.
        timed[calls.rows] = calls.outermost(calls.name)
    return {"counted": counted[:-1], "timed": timed[:-1]}


def _covered(rows: tuple[Slices, ...]) -> Intervals:
    return Intervals.joined(Intervals(row.start_ns, row.end_ns) for row in rows)
