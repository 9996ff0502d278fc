"""The lanes of the user's own lines, with each line above the lines that it called."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nbprof.analysis.core.nesting import enclosing_spans
from nbprof.analysis.core.trees import Forest
from nbprof.model.columns import NONE, Ints, Spans
from nbprof.model.lines import LineLog, LineSpans
from nbprof.model.trace import Trace
from nbprof.views.timeline.parts import SliceLane, Slices

_DEEPEST = 12
_HINT = "Each run of one of your lines, above the lines that it called"


@dataclass(frozen=True, eq=False)
class LineCalls(Spans):
    """Each lasts through the line's calls, until the line is left or begins again."""

    start_ns: Ints
    end_ns: Ints
    lane: Ints
    stack: Ints
    label: Ints
    depth: Ints

    @property
    def parent(self) -> Ints:
        return enclosing_spans(self.lane, self.end_ns)

    @classmethod
    def of(cls, log: LineLog | None, label_of_line: Ints) -> LineCalls:
        """Order them by lane and then by start, with callers first."""
        parts = [cls(*np.zeros((6, 0), np.int64))]
        for lane in np.unique(log.runs.lane) if log else ():
            assert log
            parts += _by_depth(log, log.runs.take(log.runs.lane == lane), label_of_line)
        calls = cls.concatenate(parts)
        return calls.take(np.lexsort((calls.depth, calls.start_ns, calls.lane)))


def source_lanes(trace: Trace, calls: LineCalls, frame: Ints) -> list[SliceLane]:
    """Build a lane of source lines for each thread, with the recording thread first."""
    log = trace.line_log
    if log is None:
        return []
    slices, lanes = Slices.of(calls.start_ns, calls.end_ns, calls.label, frame=frame), []
    for lane in sorted(np.unique(calls.lane).tolist(), key=lambda lane: lane != log.main_lane):
        here = calls.lane == lane
        rows = tuple(slices.take(here & (calls.depth == d)) for d in np.unique(calls.depth[here]))
        caption = "" if lane == log.main_lane else f"thread {trace.lanes[lane].id}"
        lanes.append(SliceLane("Your code", rows, caption, _HINT, "Your code", lights_up=True))
    return lanes


def _by_depth(log: LineLog, runs: LineSpans, label_of_line: Ints) -> Iterator[LineCalls]:
    forest = Forest(log.stacks.parent)
    follows_on = np.append(False, runs.start_ns[1:] <= runs.end_ns[:-1])
    for depth, stacks in enumerate(forest.levels[:_DEEPEST]):
        at_this_depth = np.full(len(log.stacks), NONE)
        at_this_depth[stacks] = stacks
        stack = forest.inherit(at_this_depth)[runs.stack]
        begins_again = runs.is_hit & (stack == runs.stack)
        opens = ~follows_on | begins_again | (stack != np.roll(stack, 1))
        first, last = (
            np.flatnonzero(edge & (stack != NONE)) for edge in (opens, np.roll(opens, -1))
        )
        yield LineCalls(
            start_ns=runs.start_ns[first],
            end_ns=runs.end_ns[last],
            lane=runs.lane[first],
            stack=stack[first],
            label=label_of_line[log.stacks.line[stack[first]]],
            depth=np.full(len(first), depth),
        )
