"""The timelines of a job's ranks, one below the other, each under a heading that folds it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nbprof.analysis.recording import Analysis
from nbprof.model.columns import NONE, Ints, lookup
from nbprof.views.report.targets import key_of
from nbprof.views.timeline.coarsen import coarsened
from nbprof.views.timeline.flame import FrameTable
from nbprof.views.timeline.parts import (
    Frames,
    Heading,
    Label,
    SliceLane,
    Slices,
    Timeline,
    TimelineLane,
)

_MOST_SLICES = 2_000_000
_RANKS_WITH_EVERY_LANE = 16
_MOST_RANKS_UNFOLDED = 2


def join_ranks(job: Analysis, timelines: Iterator[Timeline]) -> Timeline:
    """Join the ranks' timelines. Each is coarsened before the next is built, to bound memory."""
    joiner, resolution_ns, straggler = _Joiner(), 0, job.straggler
    is_folded = len(job.ranks) > _MOST_RANKS_UNFOLDED
    for index, (row, timeline) in enumerate(zip(job.ranks, timelines, strict=True)):
        caption = "straggler" if index == straggler else ""
        if lacks_lanes := index >= _RANKS_WITH_EVERY_LANE and index != straggler:
            timeline, caption = replace(timeline, lanes=_main_lanes(timeline)), "main lanes only"
        timeline = coarsened(timeline, _MOST_SLICES // len(job.ranks))
        resolution_ns = max(resolution_ns, timeline.resolution_ns)
        key = key_of("rank", str(row.rank))
        heading = Heading(f"Rank {row.rank}", caption, key, is_folded, lacks_lanes)
        joiner.add(timeline, heading, is_on_gpu=bool(job.processes[index].devices))
    return replace(joiner.timeline(job), resolution_ns=resolution_ns)


def _main_lanes(timeline: Timeline) -> tuple[TimelineLane, ...]:
    """Select the GPU's streams, or with none the host's threads."""
    return tuple(
        lane for lane in timeline.lanes if isinstance(lane, SliceLane) and lane.in_overview
    )


class _Joiner:
    """Collects the ranks' lanes, storing once the labels, origins and frames that they share."""

    def __init__(self) -> None:
        self._lanes: list[TimelineLane] = []
        self._labels: dict[Label, int] = {}
        self._origins: dict[tuple[int, ...], int] = {}
        self._table = FrameTable()
        self._times: list[tuple[Ints, Ints, Ints]] = []
        self._flows = 0

    def add(self, timeline: Timeline, heading: Heading, is_on_gpu: bool) -> None:
        labels = [self._labels.setdefault(each, len(self._labels)) for each in timeline.labels]
        origins = [
            self._origins.setdefault(tuple(labels[label] for label in origin), len(self._origins))
            for origin in timeline.origins
        ]
        label, origin = np.array(labels, np.int32), np.array(origins, np.int32)
        frame, first_flow = self._add_frames(timeline.frames, label), self._flows

        def renumbered(row: Slices) -> Slices:
            last_flow = int(max(row.flow_out.max(), row.flow_in.max()))
            self._flows = max(self._flows, first_flow + last_flow + 1)
            return replace(
                row,
                label=label[row.label],
                origin=lookup(origin, row.origin),
                frame=lookup(frame, row.frame),
                flow_out=np.where(row.flow_out == NONE, NONE, row.flow_out + first_flow),
                flow_in=np.where(row.flow_in == NONE, NONE, row.flow_in + first_flow),
            )

        self._lanes.append(heading)
        for lane in timeline.lanes:
            if isinstance(lane, SliceLane):
                # The main lanes of the unfolded ranks should be in sight at once.
                is_detail = lane.group == "Host" and (is_on_gpu or len(lane.rows) > 2)
                lane = replace(
                    lane,
                    rows=tuple(map(renumbered, lane.rows)),
                    group=lane.group and f"{heading.title} · {lane.group}",
                    size="collapsed" if is_detail else lane.size,
                )
            self._lanes.append(lane)

    def timeline(self, job: Analysis) -> Timeline:
        frames = self._table.with_times(*map(np.concatenate, zip(*self._times, strict=True)))
        tables = tuple(self._lanes), list(self._labels), list(self._origins), frames
        return Timeline(job.wall_ns, job.traced, *tables)

    def _add_frames(self, frames: Frames, label: Ints) -> Ints:
        joined: list[int] = []
        for parent, own in zip(frames.parent.tolist(), label[frames.label].tolist(), strict=True):
            joined.append(self._table.below(NONE if parent == NONE else joined[parent], [own]))
        self._times.append((np.array(joined, np.int32), frames.host_ns, frames.gpu_ns))
        return self._times[-1][0]
