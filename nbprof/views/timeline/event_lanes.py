"""The lanes of recorded events: annotations, host threads and GPU streams."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nbprof.analysis.devices import DeviceRow
from nbprof.analysis.host import PROFILER_STEP
from nbprof.analysis.names import named
from nbprof.analysis.summary import Summary
from nbprof.model.events import NONE, Ints, Kind, Mask
from nbprof.units import percent
from nbprof.views.timeline.rows import stacked
from nbprof.views.timeline.shapes import SliceLane, Slices


class EventLanes:
    def __init__(self, summary: Summary, label: Ints, origin: Ints) -> None:
        self._summary, self._events = summary, summary.trace.events
        launch = summary.links.launch
        launches = np.unique(launch[launch != NONE])
        flow_out = np.full(len(launch) + 1, NONE, np.int32)  # NONE indexes the spare slot.
        flow_out[launches] = np.arange(len(launches))
        self._slices = Slices.of(
            self._events.start_ns,
            self._events.end_ns,
            label,
            origin=origin,
            flow_out=flow_out[:-1],
            flow_in=flow_out[launch],
            size_bytes=self._events.size_bytes,
        )

    def annotations(self) -> list[SliceLane]:
        trace, shown = self._summary.trace, self._events.kind == Kind.ANNOTATION
        if not trace.step_marks_ns:  # Then the profiler's steps are the lane of steps.
            shown &= ~named(trace, Kind.ANNOTATION, PROFILER_STEP)
        rows = stacked(self._slices.take(shown))
        return [SliceLane("Annotations", rows)] if rows else []

    def threads(self) -> list[SliceLane]:
        """The busiest thread comes first."""
        kind = self._events.kind
        is_work = (kind == Kind.OPERATOR) | (kind == Kind.MODULE) | (kind == Kind.RUNTIME)
        # Waits and the like are also recorded on lanes of their own, which are not threads.
        threads = np.unique(self._events.lane[is_work])
        shown = is_work | ((kind == Kind.OTHER) & np.isin(self._events.lane, threads))
        on_gpu = bool(self._summary.devices)
        return [
            SliceLane("Host", rows, f"thread {id}", "Host", in_overview=not on_gpu)
            for id, rows in self._by_lane(shown)
        ]

    def python_calls(self) -> list[SliceLane]:
        calls = self._by_lane(self._events.kind == Kind.PYTHON)
        return [SliceLane("Python", rows, f"thread {id}", size="collapsed") for id, rows in calls]

    def streams(self) -> list[SliceLane]:
        if self._summary.coverage.status == "missing" and not self._summary.devices:
            return [SliceLane("GPU", (), "not captured", incomplete=True)]
        return [lane for device in self._summary.devices for lane in self._streams_of(device)]

    def _streams_of(self, device: DeviceRow) -> list[SliceLane]:
        trace, incomplete = self._summary.trace, self._summary.coverage.status != "complete"
        here = np.array([lane.device == device.index for lane in trace.lanes])
        name = f"GPU {device.index}"
        busy = f"{'≥ ' * incomplete}{percent(device.busy_ns, trace.traced.total_ns)} busy"
        first, *others = (
            SliceLane(name, rows, f"stream {id}", name, incomplete=incomplete, in_overview=True)
            for id, rows in self._by_lane(here[self._events.lane])
        )
        caption = " · ".join(filter(None, (first.caption, device.name)))
        return [replace(first, title=f"{name} · {busy}", caption=caption, size="tall"), *others]

    def _by_lane(self, shown: Mask) -> list[tuple[str, tuple[Slices, ...]]]:
        """The id and rows of each lane that has any of these events, fullest first."""
        events = np.flatnonzero(shown)
        lane = self._events.lane[events]
        counts = np.bincount(lane)
        members = np.split(events[np.argsort(lane, kind="stable")], np.cumsum(counts)[:-1])
        return [
            (self._summary.trace.lanes[index].id, stacked(self._slices.take(members[index])))
            for index in np.argsort(-counts, kind="stable")
            if counts[index]
        ]
