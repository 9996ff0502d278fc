"""Moving a framework's trace onto nbprof's clock, by the marks that nbprof left in it.

Kineto counts CPU cycles, and converts them to Unix time along one straight line from its start to
its stop. If the system clock is adjusted meanwhile, the whole trace stretches, and the same line
in reverse undoes that. XLA reads the system clock for each event, so its marks can bend or jump.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nbprof.capture.lines.clock_marks import MARK_PREFIX, SPANS_PER_MARK, ClockMarks
from nbprof.model.columns import Ints
from nbprof.model.notes import Note
from nbprof.model.trace import Trace

_TOLERANCE_NS = 1000
_LONGEST_MARK = 50
"""As a multiple of the shortest. A longer one was preempted."""
_SMALLEST_STEP_NS = 100_000
_FASTEST_SLEW = 0.002
_STEPPED = (
    "The system clock was stepped while tracing, so work from around that moment may be on the "
    "wrong lines."
)
_SET_BACK = (
    "The trace's times are damaged, as happens when the system clock is set back, so work may be "
    "missing or on the wrong lines. Run the code again."
)


@dataclass(frozen=True)
class ClockMap:
    """What to add to a time in the trace: given at some times, and linear in between."""

    times_ns: Ints
    offsets_ns: Ints
    jumps: bool = False

    def __call__(self, time_ns: Ints) -> Ints:
        first_ns = self.offsets_ns[0]  # Floats cannot hold a whole offset to the nanosecond.
        change_ns = np.interp(time_ns, self.times_ns, self.offsets_ns - first_ns)
        moved_ns: Ints = time_ns + first_ns + change_ns.round().astype(np.int64)
        return moved_ns


def on_our_clock(trace: Trace, marks: ClockMarks | None, unix_offset_ns: int) -> Trace:
    """The trace without its marks, and with readings of nbprof's clock as its times.

    `unix_offset_ns` is Unix time less that clock. It serves only if the trace has no marks.
    """
    moved = ClockMap(np.array([0]), np.array([trace.origin_ns - unix_offset_ns]))
    warning = None
    if marks:
        times_ns, readings_ns, errors_ns, is_whole = _find_marks(trace, marks)
        in_order = times_ns == np.maximum.accumulate(times_ns)
        if len(times_ns):
            usable = times_ns[in_order], readings_ns[in_order], errors_ns[in_order]
            moved = _fit(*usable, marks.stretches)
        # Kineto misses a mark while the code has recording off, and XLA only if its clock fell.
        lost_marks = not (len(times_ns) if marks.stretches else is_whole)
        if lost_marks or not in_order.all():
            warning = _SET_BACK
        elif moved.jumps:
            warning = _STEPPED

    is_mark = np.array([text.startswith(MARK_PREFIX) for text in trace.strings], bool)
    trace = replace(trace, events=trace.events.take(~is_mark[trace.events.name])).retimed(moved)
    return replace(
        trace.with_gaps(gpu_gap_explained=warning is _SET_BACK),
        events=replace(trace.events, end_ns=trace.events.end_ns.clip(trace.events.start_ns)),
        strings=tuple("" if text.startswith(MARK_PREFIX) else text for text in trace.strings),
        notes=(*trace.notes, Note("clock-stepped", warning, warning=True))
        if warning
        else trace.notes,
    )


def _find_marks(trace: Trace, marks: ClockMarks) -> tuple[Ints, Ints, Ints, bool]:
    """Each mark's time in the trace, its reading and its error; and whether none is lost."""
    readings_ns = marks.readings_ns
    numbers = {name: number for number, name in enumerate(readings_ns)}
    number = np.array([numbers.get(text, -1) for text in trace.strings], int)[trace.events.name]
    spans, number = trace.events.take(number >= 0), number[number >= 0]
    order = np.lexsort((spans.duration_ns, number // SPANS_PER_MARK))
    _, firsts = np.unique(number[order] // SPANS_PER_MARK, return_index=True)
    shortest, is_whole = order[firsts], len(firsts) >= len(readings_ns) // SPANS_PER_MARK
    lengths_ns = spans.duration_ns[shortest].clip(_TOLERANCE_NS)
    shortest = shortest[lengths_ns <= _LONGEST_MARK * lengths_ns.min(initial=10**15)]
    errors_ns = spans.duration_ns[shortest] // 2
    reading_ns = np.array(list(readings_ns.values()), np.int64)[number[shortest]]
    return spans.start_ns[shortest] + errors_ns, reading_ns, errors_ns, is_whole


def _fit(times_ns: Ints, readings_ns: Ints, errors_ns: Ints, stretches: bool) -> ClockMap:
    """The simplest map that passes through every mark: a shift, a line, or a line for each gap."""
    offsets_ns = readings_ns - times_ns
    explained_ns = _SMALLEST_STEP_NS + errors_ns[1:] + errors_ns[:-1]
    explained_ns = explained_ns + np.diff(readings_ns) * _FASTEST_SLEW
    steps = np.flatnonzero(abs(np.diff(offsets_ns)) > explained_ns)
    if stretches or not len(steps):
        for knots in ([int(errors_ns.argmin())], [0, -1]):
            simple = ClockMap(times_ns[knots], offsets_ns[knots])
            if (abs(simple(times_ns) - readings_ns) <= errors_ns + _TOLERANCE_NS).all():
                return simple
    # A step came at one unknown moment between two marks, so each time follows the nearer one.
    middles_ns = (times_ns[steps] + times_ns[steps + 1]) // 2
    times_ns = np.concatenate([times_ns, middles_ns, middles_ns + 1])
    offsets_ns = np.concatenate([offsets_ns, offsets_ns[steps], offsets_ns[steps + 1]])
    order = np.argsort(times_ns, kind="stable")
    return ClockMap(times_ns[order], offsets_ns[order], jumps=len(steps) > 0)
