"""What every reader shares: gathering spans, and turning them into a Trace."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import Raw

from nbprof.formats.building.batches import GrowingTable, Memo, natural
from nbprof.formats.building.skew import without_skew
from nbprof.formats.io import limits
from nbprof.formats.labels.labelling import labelled
from nbprof.formats.trace_event.microseconds import (
    INVALID,
    durations_to_nanoseconds,
    to_nanoseconds,
)
from nbprof.model.columns import Ints, Mask
from nbprof.model.details import Details
from nbprof.model.events import Events, Kind, Lane
from nbprof.model.intervals import Intervals
from nbprof.model.notes import Note
from nbprof.model.trace import DeviceInfo, Devices, Gaps, Trace

_HOUR_NS = 3600 * 10**9
_DEVICE_NUMBER = re.compile(r"(?:[A-Za-z]+[ :]?)?(\d{1,9})")


class TraceBuilder:
    def __init__(self) -> None:
        self.strings = Memo[str]()
        self.details = Memo[Details]()
        self.threads = Memo[tuple[Hashable, Hashable]](self._thread_lane)
        """The lane of each (process, thread)."""
        self.lost_events = 0
        self.cut_off = False
        self.starts_at_zero = False
        """Whether a time of 0 is real, rather than the stamp of an event that was not timed."""
        self.has_own_spans = False
        """Whether nbprof wrote the file."""
        self._warnings: list[Note] = []
        self.gpu_gap: str | None = None
        """Why the file lacks records from the GPU, if its reader knows."""
        self.unread_device: str | None = None
        self._lanes = Memo[tuple[str, str, int | None]]()
        self._events = GrowingTable(Events.of([]))
        self._count = 0

    def stream_lane(self, device: object, stream: object, process: object = None) -> int:
        if isinstance(device, str) and (number := _DEVICE_NUMBER.fullmatch(device)):
            device = int(number[1])
        index = device if isinstance(device, int) and 0 <= device < limits.MOST_DEVICES else 0
        return self._lanes[str(process), str(stream), index]

    def warn(self, code: str, text: str) -> None:
        self._warnings.append(Note(code, text, warning=True))

    def add(self, events: Events) -> None:
        """Append the events. Those without a usable time are left out and counted."""
        timed = (events.start_ns != INVALID) & (events.end_ns >= events.start_ns)
        self._events.append(self._keep(events, timed))
        self._count += len(events)
        limits.check_event_count(self._count)

    def take_events(self) -> Events:
        """Everything added so far, on the file's own clock."""
        events = self._events.finish()
        return events if self.starts_at_zero else self._keep(events, ~_unstamped(events))

    def build(
        self,
        events: Events,
        base_ns: int = 0,
        truncated: bool = False,
        gpu_unobserved: bool = False,
        devices: Mapping[int, DeviceInfo] | None = None,
        **fields: Any,
    ) -> Trace:
        """Make the Trace, with any further `fields`. `base_ns` is time 0 of the file's clock."""
        lanes = tuple(Lane(id, device, natural(process)) for process, id, device in self._lanes)
        unplaced = replace(
            Trace.untraced(0, 0, None),
            events=events,
            strings=tuple(self.strings),
            lanes=lanes,
            details=tuple(self.details),
            **fields,
        )
        trace = labelled(unplaced, self.has_own_spans)
        events, skew_warnings = without_skew(trace.events, lanes)
        for text in skew_warnings:
            self.warn("skew", text)
        start_ns, end_ns = _extent(events)
        unseen = self.unread_device is not None and not events.on_device.any()
        return replace(
            trace,
            events=events.clipped(start_ns, end_ns).shifted(-start_ns),
            origin_ns=base_ns + start_ns,
            wall_ns=end_ns - start_ns,
            traced=Intervals.union([0], [end_ns - start_ns]),
            devices=Devices(devices or {}),
            gaps=Gaps(
                truncated=truncated or self.cut_off,
                gpu_gap_explained=self.cut_off or bool(self.gpu_gap or self.unread_device),
                gpu_unobserved=gpu_unobserved or unseen,
                unread_device=self.unread_device,
            ),
            notes=self._notes(),
        )

    def _thread_lane(self, key: tuple[Hashable, Hashable]) -> int:
        # One thread can appear as both a number and a string.
        return self._lanes[str(key[0]), str(key[1]), None]

    def _keep(self, events: Events, kept: Mask) -> Events:
        lost = len(events) - int(np.count_nonzero(kept))
        self.lost_events += lost
        return events.take(kept) if lost else events

    def _notes(self) -> tuple[Note, ...]:
        texts = {}
        if self.cut_off:
            texts["file-cut-off"] = (
                "The file was cut off; the events before the cut are shown. Files are not in time "
                "order, so work may be missing from any part of the recording."
            )
        if self.unread_device:
            texts["device-unread"] = f"Work on {self.unread_device} devices is not shown."
        if self.gpu_gap:
            texts["gpu-records-missing"] = self.gpu_gap
        if self.lost_events:
            texts["events-lost"] = (
                "Events left out because they are unreadable or have no time: "
                f"{self.lost_events:,}."
            )
        return (*(Note(code, text, warning=True) for code, text in texts.items()), *self._warnings)


def spans(starts_us: Sequence[Raw], durations_us: Sequence[Any], **columns: Ints | int) -> Events:
    """Events from JSON times, for `TraceBuilder.add`."""
    start_ns, duration_ns = to_nanoseconds(starts_us), durations_to_nanoseconds(durations_us)
    start_ns[duration_ns < 0] = INVALID
    return Events.of(start_ns, end_ns=start_ns + duration_ns, **columns)


def device_info(name: Any, memory: Any, major: Any, minor: Any, sm_count: Any) -> DeviceInfo:
    """Describe a device from a file's values, leaving out those that are unusable."""
    major, minor = natural(major), natural(minor)
    return DeviceInfo(
        name=str(name or "").encode(errors="replace").decode() or None,
        capability=None if major is None or minor is None else (major, minor),
        memory_bytes=natural(memory) or None,
        sm_count=natural(sm_count) or None,
    )


def _unstamped(events: Events) -> Mask:
    """Find the events that the profiler could not time, which it stamps with zero."""
    early = events.start_ns <= 0
    if not early.any():
        return early
    later_ns = events.start_ns[~early]
    if len(later_ns) and later_ns.min() > _HOUR_NS:
        return early
    instant_work: Mask = events.on_device & (events.start_ns == events.end_ns)
    return early & instant_work


def _extent(events: Events) -> tuple[int, int]:
    """Find the first start and last end, ignoring annotations, which can be left open."""
    if not len(events):
        return 0, 0
    counts = events.kind != Kind.ANNOTATION
    if not counts.any():
        counts = ~counts
    return int(events.start_ns[counts].min()), int(events.end_ns[counts].max())
