"""The timelines of a job's ranks, one below the other."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nbprof.analysis.recording import Analysis
from nbprof.model.columns import NONE, lookup
from nbprof.views.timeline.coarsen import coarsened
from nbprof.views.timeline.parts import (
    CounterLane,
    Label,
    SliceLane,
    Slices,
    Timeline,
    TimelineLane,
)

_MOST_SLICES = 2_000_000
_RANKS_WITH_EVERY_LANE = 8


def join_ranks(job: Analysis, timelines: Iterator[Timeline]) -> Timeline:
    """Join the ranks' timelines. Each is coarsened before the next is built, to bound memory."""
    joiner, resolution_ns, straggler = _Joiner(), 0, job.straggler
    for index, (row, timeline) in enumerate(zip(job.ranks, timelines, strict=True)):
        if index >= _RANKS_WITH_EVERY_LANE and index != straggler:
            timeline = replace(timeline, lanes=_main_lanes(timeline))
        timeline = coarsened(timeline, _MOST_SLICES // len(job.ranks))
        resolution_ns = max(resolution_ns, timeline.resolution_ns)
        joiner.add(timeline, f"Rank {row.rank}", is_on_gpu=bool(job.processes[index].devices))
    labels, origins = list(joiner.labels), list(joiner.origins)
    return Timeline(job.wall_ns, job.traced, tuple(joiner.lanes), labels, origins, resolution_ns)


def _main_lanes(timeline: Timeline) -> tuple[TimelineLane, ...]:
    """Select the GPU's streams, or with none the host's threads."""
    return tuple(
        lane for lane in timeline.lanes if isinstance(lane, SliceLane) and lane.in_overview
    )


class _Joiner:
    """Collects the ranks' lanes, storing once the many labels and origins that they share."""

    def __init__(self) -> None:
        self.lanes: list[TimelineLane] = []
        self.labels: dict[Label, int] = {}
        self.origins: dict[tuple[int, ...], int] = {}
        self._flows = 0

    def add(self, timeline: Timeline, rank: str, is_on_gpu: bool) -> None:
        labels = [self.labels.setdefault(each, len(self.labels)) for each in timeline.labels]
        origins = [
            self.origins.setdefault(tuple(labels[label] for label in origin), len(self.origins))
            for origin in timeline.origins
        ]
        label, origin = np.array(labels, np.int32), np.array(origins, np.int32)
        first_flow = self._flows

        def renumbered(row: Slices) -> Slices:
            last_flow = int(max(row.flow_out.max(), row.flow_in.max()))
            self._flows = max(self._flows, first_flow + last_flow + 1)
            return replace(
                row,
                label=label[row.label],
                origin=lookup(origin, row.origin),
                flow_out=np.where(row.flow_out == NONE, NONE, row.flow_out + first_flow),
                flow_in=np.where(row.flow_in == NONE, NONE, row.flow_in + first_flow),
            )

        for lane in timeline.lanes:
            lane = replace(lane, title=f"{rank} · {lane.title}")
            if not isinstance(lane, CounterLane):
                # All the ranks' main lanes should be in sight at once.
                is_detail = lane.group == "Host" and (is_on_gpu or len(lane.rows) > 2)
                lane = replace(
                    lane,
                    rows=tuple(map(renumbered, lane.rows)),
                    group=lane.group and f"{rank} · {lane.group}",
                    size="collapsed" if is_detail else lane.size,
                )
            self.lanes.append(lane)
