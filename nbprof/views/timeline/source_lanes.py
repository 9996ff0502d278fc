"""The lanes of the user's own lines, with each line above the lines that it called."""

from __future__ import annotations

import numpy as np

from nbprof.analysis.core.trees import Forest
from nbprof.model.columns import NONE, Ints
from nbprof.model.lines import LineLog, LineSpans
from nbprof.model.trace import Trace
from nbprof.views.timeline.parts import SliceLane, Slices

_DEEPEST = 12


def source_lanes(trace: Trace, label_of_line: Ints) -> list[SliceLane]:
    """Build a lane of source lines for each thread, with the recording thread first."""
    log = trace.line_log
    if log is None:
        return []
    lanes = []
    for lane in sorted(np.unique(log.runs.lane).tolist(), key=lambda lane: lane != log.main_lane):
        rows = _rows(log, log.runs.take(log.runs.lane == lane), label_of_line)
        caption = "" if lane == log.main_lane else f"thread {trace.lanes[lane].id}"
        lanes.append(SliceLane("Your code", rows, caption, group="Your code", lights_up=True))
    return lanes


def _rows(log: LineLog, runs: LineSpans, label_of_line: Ints) -> tuple[Slices, ...]:
    forest = Forest(log.stacks.parent)
    follows_on = np.append(False, runs.start_ns[1:] <= runs.end_ns[:-1])
    rows = []
    for stacks in forest.levels[:_DEEPEST]:
        at_this_depth = np.full(len(log.stacks), NONE)
        at_this_depth[stacks] = stacks
        stack = forest.inherit(at_this_depth)[runs.stack]
        # A line's slice lasts through its calls, until the line is left or begins again.
        begins_again = runs.is_hit & (stack == runs.stack)
        opens = ~follows_on | begins_again | (stack != np.roll(stack, 1))
        first, last = (
            np.flatnonzero(edge & (stack != NONE)) for edge in (opens, np.roll(opens, -1))
        )
        if len(first):
            label = label_of_line[log.stacks.line[stack[first]]]
            rows.append(Slices.of(runs.start_ns[first], runs.end_ns[last], label))
    return tuple(rows)
