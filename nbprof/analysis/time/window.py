"""The window: the part of a recording that the headline, the time bar and the findings are of."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.time.backlog import backlog_end_ns
from nbprof.analysis.time.steps import StepRow, spans_of
from nbprof.model.intervals import Intervals
from nbprof.model.trace import Trace

FEWEST_STEADY_STEPS = 3


class LeftOut(Enum):
    """Why some time is not in the window. The value completes a phrase such as "2 ms ..."."""

    UNTRACED = "before tracing began"
    WARMUP = "in set-up and warm-up"
    EVALUATION = "in steps with an evaluation or other extra forward passes"
    CHECKPOINT = "in steps with a checkpoint"
    COMPILE = "in a step that compiled"
    PREFILL = "in prefill, which reads the prompt"
    OTHER_STEPS = "in steps of another kind"
    CUT_STEPS = "in steps that lie partly outside the range"
    FLAWED_STEPS = "in steps that lack records or hold the profiler's stop"
    OUTSIDE = "outside the steps"
    UNSTEADY = "outside the steady steps"
    """Several of the reasons in `Window.later_parts`."""
    FILE_ENDS = "before and after the recorded work"
    BACKLOG = "on work from before the recording"
    RANGE_BACKLOG = "on work launched before the range"
    OTHER_RANKS = "before every rank was recording"


@dataclass(frozen=True, eq=False)
class Window:
    spans: Intervals
    steps: int = 0
    """How many steady steps make it up, or 0 if it is not made of steps."""
    name: str = "the time"
    """What a share is said to be of."""
    left_out: Mapping[LeftOut, Intervals] = field(default_factory=dict)
    is_apart: bool = False
    """Whether it is judged besides the report's own window, and so is not in the time bar."""

    @property
    def total_ns(self) -> int:
        return self.spans.total_ns

    def after(self, start_ns: int) -> Window:
        """Leave out the time before every rank was recording, unless nothing would be left."""
        early = self.spans.within(0, start_ns)
        if early.total_ns in (0, self.total_ns):
            return self
        left_out = {**self.left_out, LeftOut.OTHER_RANKS: early}
        return replace(self, spans=self.spans.minus(early), left_out=left_out)

    @property
    def later_parts(self) -> dict[LeftOut, Intervals]:
        later = (
            LeftOut.EVALUATION,
            LeftOut.CHECKPOINT,
            LeftOut.COMPILE,
            LeftOut.PREFILL,
            LeftOut.OTHER_STEPS,
            LeftOut.CUT_STEPS,
            LeftOut.FLAWED_STEPS,
            LeftOut.OUTSIDE,
        )
        return {why: spans for why, spans in self.left_out.items() if why in later}

    def unsteady_part(self) -> Window | None:
        """Make a window of the unsteady time after the warm-up, if it is longer than this one."""
        spans = Intervals.joined(self.later_parts.values())
        is_more = spans.total_ns > self.total_ns
        name = "the time outside the steady steps"
        return Window(spans, name=name, is_apart=True) if is_more else None


def active_time(trace: Trace, host: HostEvents) -> Intervals:
    """Find the traced time, less a file's ends, where its profiler starts and stops."""
    events = trace.events
    work = events.on_device if events.on_device.any() else host.dispatching
    if trace.is_live or not work.any():
        return trace.traced
    launched_ns = host.time_or_start_ns
    # A backlog that is in the file is work like any other. One that is not would seem idle.
    start_ns = max(
        launched_ns[work].min(), min(backlog_end_ns(trace, host), events.start_ns[work].min())
    )
    if not events.on_device.any():
        work = work | host.loading
        start_ns = events.start_ns[work].min()
    return trace.traced.within(int(start_ns), int(events.end_ns[work].max())) or trace.traced


def find_window(
    trace: Trace,
    active: Intervals,
    steps: Sequence[StepRow],
    at_the_edges: Mapping[LeftOut, Intervals],
) -> Window:
    """Choose the window. Time that is left out `at_the_edges` is given no other reason."""
    traced, steady = trace.traced, [step for step in steps if step.steady]
    left_out = {}
    if trace.is_live and len(traced):
        left_out[LeftOut.UNTRACED] = Intervals.union([0], traced.start_ns[:1])

    def time_of(chosen: Sequence[StepRow]) -> Intervals:
        return Intervals.joined([spans_of(chosen, traced)]).intersection(traced)

    if len(steady) < FEWEST_STEADY_STEPS or not (spans := time_of(steady)).total_ns:
        return Window(active, left_out=left_out | {LeftOut.FILE_ENDS: traced.minus(active)})
    rest = traced.minus(spans)
    parts = {
        LeftOut.FILE_ENDS: traced.minus(active),
        **at_the_edges,
        LeftOut.EVALUATION: time_of([s for s in steps if s.extra_work == "evaluation"]),
        LeftOut.CHECKPOINT: time_of([s for s in steps if s.extra_work == "checkpoint"]),
        LeftOut.COMPILE: time_of([s for s in steps if s.extra_work == "compile"]),
        LeftOut.WARMUP: time_of([s for s in steps if s.warmup]),
        LeftOut.PREFILL: time_of([s for s in steps if s.kind == "prefill"]),
        LeftOut.OTHER_STEPS: time_of([s for s in steps if s.kind != steady[0].kind]),
        LeftOut.FLAWED_STEPS: time_of(steps),
        LeftOut.OUTSIDE: traced,
    }
    for why, time in parts.items():
        left_out[why], rest = rest.intersection(time), rest.minus(time)
    return Window(
        spans,
        len(steady),
        "each decode step" if steady[0].kind == "decode" else "each step",
        left_out,
    )
