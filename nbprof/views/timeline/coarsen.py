"""Shrinks a timeline by merging runs of short slices, which looks the same when zoomed out."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import replace

import numpy as np

from nbprof.model.columns import NONE, Ints, Mask, distinct_rows
from nbprof.views.timeline.parts import (
    CounterLane,
    Frames,
    Heading,
    Readings,
    SliceLane,
    Slices,
    Timeline,
)


def coarsened(timeline: Timeline, most_slices: int) -> Timeline:
    """Merge slices to fit `most_slices`. Small lanes stay whole, and the rest share equally."""
    lanes, coarsest_ns, left = list(timeline.lanes), timeline.resolution_ns, most_slices
    smallest_first = sorted(range(len(lanes)), key=lambda index: len(lanes[index]))
    for position, index in enumerate(smallest_first):
        share = max(left, 0) // (len(lanes) - position)
        if len(lane := lanes[index]) > share and not isinstance(lane, Heading):
            resolution_ns = _finest_resolution(lane, share, timeline.wall_ns)
            lanes[index] = _merged_lane(lane, resolution_ns, timeline.frames)
            coarsest_ns = max(coarsest_ns, resolution_ns)
        left -= len(lanes[index])
    return replace(timeline, lanes=tuple(lanes), resolution_ns=coarsest_ns)


def _finest_resolution(lane: SliceLane | CounterLane, most_slices: int, wall_ns: int) -> int:
    rows = (lane.readings,) if isinstance(lane, CounterLane) else lane.rows

    def fits(power: int) -> bool:
        return sum(int(np.count_nonzero(_opens(row, 1 << power))) for row in rows) <= most_slices

    return 1 << bisect_left(range(wall_ns.bit_length()), True, key=fits)


def _merged_lane(
    lane: SliceLane | CounterLane, resolution_ns: int, frames: Frames
) -> SliceLane | CounterLane:
    if isinstance(lane, CounterLane):
        return replace(lane, readings=_merged_readings(lane.readings, resolution_ns))
    rows = (_merged_slices(row, resolution_ns, frames, lane.on_gpu) for row in lane.rows)
    return replace(lane, rows=tuple(rows))


def _opens(row: Slices | Readings, resolution_ns: int) -> Mask:
    """Mark where each group begins. A group is one long slice, or the short ones of one bucket."""
    bucket = row.start_ns >> (resolution_ns.bit_length() - 1)
    opens: Mask = row.end_ns - row.start_ns >= resolution_ns
    opens[:1] = True
    opens[1:] |= bucket[1:] != bucket[:-1]
    return opens


def _merged_slices(row: Slices, resolution_ns: int, frames: Frames, on_gpu: bool) -> Slices:
    first = np.flatnonzero(_opens(row, resolution_ns))
    members = np.diff(first, append=len(row))
    merged = np.add.reduceat(row.merged, first)
    duration_ns = row.end_ns - row.start_ns
    is_longest = duration_ns == np.repeat(np.maximum.reduceat(duration_ns, first), members)
    longest = row.take(np.maximum.reduceat(np.where(is_longest, np.arange(len(row)), 0), first))
    start_ns, end_ns = row.start_ns[first], row.end_ns[first + members - 1]
    return replace(
        longest,
        start_ns=start_ns,
        end_ns=end_ns,
        # The GPU's time adds up into its callers. On the host, a caller has slices of its own.
        frame=_common_caller(row.frame, first, frames) if on_gpu else _shared(row.frame, first),
        step=_shared(row.step, first),
        size_bytes=np.where(merged == 1, longest.size_bytes, NONE),
        merged=merged,
        gaps_ns=end_ns - start_ns - np.add.reduceat(duration_ns - row.gaps_ns, first),
    )


def _shared(values: Ints, first: Ints) -> Ints:
    """Find the value that all the members of each group have, or NONE if they differ."""
    lowest = np.minimum.reduceat(values, first)
    return np.where(lowest == np.maximum.reduceat(values, first), lowest, NONE)


def _common_caller(frame: Ints, first: Ints, frames: Frames) -> Ints:
    """Find the deepest frame that holds the frames of all the members of each group."""
    previous = np.roll(frame, 1)
    previous[first] = frame[first]
    pair, examples = distinct_rows(frame, previous)
    ends = np.stack([frame[examples], previous[examples]])
    # Callers are numbered before what they call, so the higher of two can never hold the other.
    while len(apart := np.flatnonzero(ends[0] != ends[1])):
        higher = ends[:, apart].argmax(axis=0)
        ends[higher, apart] = frames.parent[ends[higher, apart]]
    common: Ints = np.minimum.reduceat(ends[0][pair], first)
    return common


def _merged_readings(readings: Readings, resolution_ns: int) -> Readings:
    """Merge each group of readings into its extremes, so that no peak or dip is lost."""
    first = np.flatnonzero(_opens(readings, resolution_ns))
    end_ns, value = (np.maximum.reduceat(c, first) for c in (readings.end_ns, readings.value))
    return Readings(
        readings.start_ns[first], end_ns, value, np.minimum.reduceat(readings.lowest, first)
    )
