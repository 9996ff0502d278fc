"""The lanes of the user's own lines, with each line above the lines that it called."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from nbprof.analysis.core.nesting import enclosing_spans
from nbprof.analysis.core.trees import Forest
from nbprof.model.columns import NONE, Ints, Mask, Spans, lookup
from nbprof.model.lines import LineLog
from nbprof.model.trace import Trace
from nbprof.views.timeline.parts import SliceLane, Slices

_DEEPEST_RECURSION = 12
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
    is_hit: Mask
    """Whether the line begins here. It does not where a generator resumes, or a gap ends."""
    is_outermost: Mask
    """False within a call of the same line, as in recursion or a comprehension."""

    @property
    def parent(self) -> Ints:
        return enclosing_spans(self.lane, self.end_ns)

    @classmethod
    def of(cls, log: LineLog | None, label_of_line: Ints) -> LineCalls:
        """Order them by lane and then by start, with callers first."""
        parts = [cls(*np.zeros((6, 0), np.int64), *np.zeros((2, 0), bool))]
        calls = cls.concatenate([*parts, *(_by_depth(log, label_of_line) if log else ())])
        return calls.take(np.lexsort((calls.depth, calls.start_ns, calls.lane)))


def source_lanes(
    trace: Trace, calls: LineCalls, frame: Ints, threads: Mapping[str, str]
) -> list[SliceLane]:
    """Build a lane of source lines for each thread, with the recording thread first."""
    log = trace.line_log
    if log is None:
        return []
    counted, timed = calls.is_hit.astype(np.int8), calls.is_outermost.astype(np.int8)
    slices = Slices.of(
        calls.start_ns, calls.end_ns, calls.label, frame=frame, counted=counted, timed=timed
    )
    lanes = []
    for lane in sorted(np.unique(calls.lane).tolist(), key=lambda lane: lane != log.main_lane):
        here = calls.lane == lane
        rows = tuple(slices.take(here & (calls.depth == d)) for d in np.unique(calls.depth[here]))
        caption = "" if lane == log.main_lane else threads[trace.lanes[lane].id]
        lanes.append(
            SliceLane(
                title="Your code",
                rows=rows,
                caption=caption,
                hint=_HINT,
                group="Your code",
                counts="beginning",
                incomplete=bool(log.stacks.folded_ns.any()),
                lights_up=True,
            )
        )
    return lanes


def _by_depth(log: LineLog, label_of_line: Ints) -> Iterator[LineCalls]:
    runs = log.runs.take(np.argsort(log.runs.lane, kind="stable"))
    called = Forest(log.stacks.parent)
    is_outermost = called.outermost(log.stacks.line)
    forest = _without_deep_recursion(called, is_outermost)
    follows_on = np.append(
        False, (runs.start_ns[1:] <= runs.end_ns[:-1]) & (runs.lane[1:] == runs.lane[:-1])
    )[: len(runs)]
    for depth, stacks in enumerate(forest.levels):
        at_this_depth = np.full(len(log.stacks), NONE)
        at_this_depth[stacks] = stacks
        stack = forest.inherit(at_this_depth)[runs.stack]
        is_hit = runs.is_hit & (stack == runs.stack)
        opens = ~follows_on | is_hit | (stack != np.roll(stack, 1))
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
            is_hit=is_hit[first],
            is_outermost=is_outermost[stack[first]],
        )


def _without_deep_recursion(stacks: Forest, is_outermost: Mask) -> Forest:
    """Make leaves of the deep stacks that repeat a line, to bound the depth and lose no run."""
    may_call = is_outermost.copy()
    for shallow in stacks.levels[:_DEEPEST_RECURSION]:
        may_call[shallow] = True
    nearest = stacks.inherit(np.where(may_call, np.arange(len(may_call)), NONE))
    return Forest(lookup(nearest, stacks.parent))
