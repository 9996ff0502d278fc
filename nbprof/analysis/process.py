"""The analysis of one process. Each part is computed when it is first asked for."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from nbprof.analysis.core.coverage import Coverage, LaunchRecords, launch_records
from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.core.links import Links, link
from nbprof.analysis.core.names import collective_rows
from nbprof.analysis.memory import MemoryHistory, MemoryRow, memory_histories, memory_rows
from nbprof.analysis.tables.attribution import Attribution, LineRow
from nbprof.analysis.tables.device_usage import UsageRow, usage_rows
from nbprof.analysis.time.activity import Activity, device_activity, process_activity
from nbprof.analysis.time.idle import Breakdown, Idle, blame_idle
from nbprof.analysis.time.overhead import overhead_within
from nbprof.analysis.time.steps import StepRow, find_steps
from nbprof.model.columns import NONE, Ints, Mask, lookup, rows_after_taking
from nbprof.model.intervals import Intervals
from nbprof.model.notes import Note
from nbprof.model.timed import TimeRange
from nbprof.model.trace import Overhead, Trace

_MOST_LAUNCHES_LOST = 0.02


class ProcessAnalysis:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.events = trace, trace.events

    @cached_property
    def links(self) -> Links:
        return link(self.trace)

    @cached_property
    def host(self) -> HostEvents:
        return HostEvents(self.trace, self.links)

    @cached_property
    def launches(self) -> LaunchRecords:
        return launch_records(self.trace, self.links)

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage.of(self.trace, self.launches)

    @property
    def on_gpu(self) -> bool:
        """Whether a GPU was in use, even if its work was not recorded."""
        return self.coverage.status != "none"

    @property
    def is_captured(self) -> bool:
        return not self.trace.untraced_reason and self.coverage.status != "missing"

    @property
    def knows_idle_time(self) -> bool:
        """Whether so few records were lost that gaps can be taken for idle time."""
        lost, launches = self.coverage.launches_without_activity, self.coverage.launches
        return self.coverage.status != "missing" and lost <= _MOST_LAUNCHES_LOST * launches

    @cached_property
    def collectives(self) -> Ints:
        return collective_rows(self.trace)

    @cached_property
    def devices(self) -> dict[int, Activity]:
        """Compute the activity of each device that did work, by its index."""
        device = self.trace.device_column()
        return {
            i: device_activity(self.events, device == i, self.collectives) for i in self._indices
        }

    @property
    def _indices(self) -> list[int]:
        used = np.flatnonzero(np.bincount(self.events.lane[self.events.on_device]))
        return sorted({self.trace.lanes[lane].device or 0 for lane in used})

    @cached_property
    def activity(self) -> Activity:
        devices, dispatching = self.devices.values(), self.host.dispatching
        return process_activity(self.events, devices, dispatching, self.collectives)

    @cached_property
    def idle(self) -> Idle:
        """Find when no device was working, and why. With no GPU work, that is all traced time."""
        return blame_idle(self.trace, self.host, self.events.on_device, self.launches.lost)

    def idle_of(self, device: int) -> Idle:
        if len(self.devices) == 1:
            return self.idle
        work = self.trace.device_column() == device
        return blame_idle(self.trace, self.host, work, self.launches.lost)

    def breakdown(self, window: Intervals) -> Breakdown:
        return self.idle.breakdown(window, self.trace.traced)

    def overhead_within(self, spans: Intervals) -> Overhead | None:
        return overhead_within(self.trace, self.host, spans)

    @property
    def overhead(self) -> Overhead | None:
        return self.trace.overhead

    @cached_property
    def steps(self) -> list[StepRow]:
        return find_steps(self.trace, self.host)

    @cached_property
    def active(self) -> Intervals:
        """Find the traced time, less a file's idle ends, where its profiler starts and stops."""
        events, work = self.events, self.events.on_device
        if self.trace.is_live or not work.any():
            return self.trace.traced
        launched_ns = np.where(self.host.time_ns == NONE, events.start_ns, self.host.time_ns)
        return self.trace.traced.within(
            int(launched_ns[work].min()), int(events.end_ns[work].max())
        )

    @cached_property
    def window(self) -> Intervals:
        """Find the time that the rules examine: the active time after the warm-up."""
        warm_ns = max((step.done_ns for step in self.steps if step.warmup), default=0)
        return self.active.within(warm_ns, self.trace.wall_ns)

    @cached_property
    def in_window(self) -> Mask:
        """Mark the events that began within the window."""
        inside: Mask = self.window.index_at(self.events.start_ns) != NONE
        return inside

    @cached_property
    def attribution(self) -> Attribution:
        return Attribution(self.trace, self.links)

    @cached_property
    def lines(self) -> list[LineRow]:
        return self.attribution.lines(self.idle if self.devices else None, self.memory_histories)

    @cached_property
    def memory_histories(self) -> list[MemoryHistory]:
        return memory_histories(self.trace, self.links)

    @cached_property
    def memory(self) -> list[MemoryRow]:
        return memory_rows(self.trace, self.memory_histories)

    @cached_property
    def device_usage(self) -> list[UsageRow]:
        return usage_rows(self.trace.samples)

    @property
    def untraced_notes(self) -> tuple[Note, ...]:
        reason = self.trace.untraced_reason
        return (Note(f"Nothing was traced, because {reason}.", warning=True),) if reason else ()

    @property
    def notes(self) -> tuple[Note, ...]:
        trace, state = self.trace, self.trace.state_after
        guesses = () if trace.gpu_gap_explained else self.coverage.likely_causes
        return self.untraced_notes + guesses + trace.notes + (state.notes if state else ())


class RangeAnalysis(ProcessAnalysis):
    """The analysis of a time range. Its links and idle causes are cut from the whole trace's."""

    def __init__(self, part: Trace, whole: ProcessAnalysis, shown: TimeRange) -> None:
        super().__init__(part)
        self._whole, self._shown = whole, shown
        self._origin_ns = part.origin_ns - whole.trace.origin_ns
        self._kept = shown.overlaps(whole.events.start_ns, whole.events.end_ns)

    @cached_property
    def links(self) -> Links:
        return self._whole.links.cut(self._kept, self._shown, self._origin_ns)

    @cached_property
    def launches(self) -> LaunchRecords:
        return self._whole.launches.take(self._kept)

    @cached_property
    def coverage(self) -> Coverage:
        own = Coverage.of(self.trace, self.launches)
        return replace(own, status="complete") if own.status == "none" and self.devices else own

    @property
    def _indices(self) -> list[int]:
        """A device that worked elsewhere in the recording was idle here."""
        return list(self._whole.devices) if self.trace.traced.total_ns else []

    @cached_property
    def idle(self) -> Idle:
        return self._cut(self._whole.idle)

    def idle_of(self, device: int) -> Idle:
        return self._cut(self._whole.idle_of(device))

    def overhead_within(self, spans: Intervals) -> Overhead | None:
        return self._whole.overhead_within(spans.shifted(self._origin_ns))

    @property
    def overhead(self) -> Overhead | None:
        return self.overhead_within(self.trace.traced)

    def _cut(self, idle: Idle) -> Idle:
        part = idle.during(self._shown).shifted(-self._origin_ns)
        return replace(part, wait=lookup(rows_after_taking(self._kept), part.wait))
