"""A timeline as bytes. labextension/src/timeline/data/decode.ts reads them.

They are one zlib stream: the length of a JSON header (4 bytes, little-endian), the header, and
then the columns. A column is stored less its lowest value, one byte position after another,
which puts the bytes that compress well side by side.
"""

from __future__ import annotations

import json
import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from nbprof.analysis.core.trees import Forest
from nbprof.model.columns import NONE, Ints, lookup, rows_after_taking, sum_by
from nbprof.views.timeline.coarsen import coarsened
from nbprof.views.timeline.flame import widest
from nbprof.views.timeline.parts import (
    CounterLane,
    Frames,
    Heading,
    Readings,
    SliceLane,
    Slices,
    Timeline,
    TimelineLane,
)

_BYTES_PER_SLICE = 6  # A first guess, at the low end of real traces.
_FEWEST_SLICES = 100
_SLICES_PER_SPARE_FRAME = 8


def encode(timeline: Timeline) -> bytes:
    """Encode a timeline at full detail. It may be large, so compression favours speed."""
    return zlib.compress(serialise(timeline), 1)


def encode_within(timeline: Timeline, most_bytes: int) -> tuple[bytes, bool]:
    """Encode as much detail as fits in `most_bytes`, and say whether that is all of it."""
    most_slices = most_bytes // _BYTES_PER_SLICE
    while True:
        fitted = coarsened(timeline, most_slices)
        data = zlib.compress(serialise(fitted), 4)
        if len(data) <= most_bytes or most_slices <= _FEWEST_SLICES:
            return data, len(fitted) == len(timeline)
        most_slices = int(min(most_slices, len(fitted)) * 0.9 * most_bytes / len(data))


def serialise(timeline: Timeline) -> bytes:
    writer = _Writer(timeline)
    header = json.dumps(writer.header(), separators=(",", ":")).encode()
    return b"".join([len(header).to_bytes(4, "little"), header, *writer.planes])


class _Writer:
    """Writes the header and columns, with only the labels, origins and frames in use."""

    def __init__(self, timeline: Timeline) -> None:
        self.planes: list[bytes] = []
        self._written = 0
        self._timeline = timeline
        rows = [row for lane in timeline.lanes if isinstance(lane, SliceLane) for row in lane.rows]
        origins, self._new_origin = _used([row.origin for row in rows], len(timeline.origins))
        self._origins = [timeline.origins[index] for index in origins]
        in_origins = np.array([label for origin in self._origins for label in origin], np.int32)
        self._frames, self._new_frame = _kept_frames(timeline, rows)
        labels, self._new_label = _used(
            [in_origins, self._frames.label, *(row.label for row in rows)], len(timeline.labels)
        )
        self._labels = [timeline.labels[index] for index in labels]

    def header(self) -> dict[str, Any]:
        timeline, new_label = self._timeline, self._new_label.tolist()
        categories = list(dict.fromkeys(label.category for label in self._labels))
        return {
            "wallNs": timeline.wall_ns,
            "resolutionNs": timeline.resolution_ns,
            "traced": np.stack([timeline.traced.start_ns, timeline.traced.end_ns], 1).tolist(),
            "categories": [
                {
                    "name": c.name,
                    "colour": c.colour,
                    "inLegend": c.in_legend,
                    "nests": c.nests,
                    "button": c.button,
                    "inTooltip": c.in_tooltip,
                }
                for c in categories
            ],
            "labels": [
                (
                    categories.index(label.category),
                    label.name,
                    label.detail,
                    label.keys,
                    int(label.undercounted),
                )
                for label in self._labels
            ],
            "origins": [[new_label[label] for label in origin] for origin in self._origins],
            "frames": self._table(
                parent=self._frames.parent,
                label=self._new_label[self._frames.label],
                hostNs=self._frames.host_ns,
                gpuNs=self._frames.gpu_ns,
            ),
            "lanes": [self._lane(lane) for lane in timeline.lanes],
        }

    def _lane(self, lane: TimelineLane) -> dict[str, Any]:
        named = {"title": lane.title, "caption": lane.caption}
        if isinstance(lane, Heading):
            return named | {
                "kind": "heading",
                "key": lane.key,
                "isFolded": lane.is_folded,
                "lacksLanes": lane.lacks_lanes,
            }
        named["hint"] = lane.hint
        if isinstance(lane, CounterLane):
            mark, readings = lane.mark, lane.readings
            return named | {
                "kind": "counter",
                "unit": lane.unit,
                "colour": lane.colour,
                "top": lane.top,
                "mark": mark and {"timeNs": mark.time_ns, "value": mark.value, "text": mark.text},
                "readings": self._spans(
                    readings, value=readings.value, spread=readings.value - readings.lowest
                ),
            }
        return named | {
            "kind": "markers" if lane.markers else "slices",
            "group": lane.group,
            "counts": lane.counts,
            "incomplete": lane.incomplete,
            "onGpu": lane.on_gpu,
            "inOverview": lane.in_overview,
            "size": lane.size,
            "lightsUp": lane.lights_up,
            "rows": [self._row(row) for row in lane.rows],
        }

    def _row(self, row: Slices) -> dict[str, Any]:
        return self._spans(
            row,
            label=self._new_label[row.label],
            origin=lookup(self._new_origin, row.origin),
            frame=lookup(self._new_frame, row.frame),
            flowOut=row.flow_out,
            flowIn=row.flow_in,
            sizeBytes=row.size_bytes,
            step=row.step,
            counted=row.counted,
            timed=row.timed,
            merged=row.merged,
            gapsNs=row.gaps_ns,
        )

    def _spans(self, spans: Slices | Readings, **columns: Ints) -> dict[str, Any]:
        wait_ns = spans.start_ns - np.append(0, spans.end_ns)[:-1]
        return self._table(waitNs=wait_ns, durationNs=spans.end_ns - spans.start_ns, **columns)

    def _table(self, **columns: Ints) -> dict[str, Any]:
        stored = {name: self._column(values) for name, values in columns.items()}
        return {"length": len(next(iter(columns.values()))), **stored}

    def _column(self, values: Ints) -> tuple[int, int, int]:
        """Store a column. Return its offset after the header, bytes per value and lowest value."""
        lowest, highest = (int(values.min()), int(values.max())) if len(values) else (0, 0)
        width = ((highest - lowest).bit_length() + 7) // 8
        offset = self._written
        if width:
            planes = (values.astype("<i8") - lowest).view(np.uint8).reshape(-1, 8)[:, :width]
            self.planes.append(planes.T.tobytes())
            self._written += len(self.planes[-1])
        return offset, width, lowest


def _kept_frames(timeline: Timeline, rows: list[Slices]) -> tuple[Frames, Ints]:
    """Keep the slices' frames, the widest others and their callers, and renumber them."""
    frames = timeline.frames
    wanted = np.append(widest(frames, len(timeline) // _SLICES_PER_SPARE_FRAME), False)
    for row in rows:
        wanted[row.frame] = True  # NONE indexes the spare slot.
    is_kept = Forest(frames.parent).subtree_sums(wanted[:-1].astype(np.int64)) > 0
    new_frame = rows_after_taking(is_kept)
    # The GPU time of a frame that is dropped stays in its caller. Host time is there already.
    gpu_ns = sum_by(Forest(frames.parent).inherit(new_frame), frames.gpu_ns, int(is_kept.sum()))
    kept = frames.take(is_kept)
    return replace(kept, parent=lookup(new_frame, kept.parent), gpu_ns=gpu_ns), new_frame


def _used(columns: list[Ints], size: int) -> tuple[list[int], Ints]:
    """List the indices that occur in the columns, and map each index to its place among them."""
    occurs = np.zeros(size + 1, bool)
    for column in columns:
        occurs[column] = True
    occurs[NONE] = False
    return np.flatnonzero(occurs).tolist(), np.cumsum(occurs) - 1
