"""How much tracing slowed the host: measured against untraced steps, or else estimated."""

from __future__ import annotations

import sys
from itertools import pairwise
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

from nbprof import clock
from nbprof.capture.lines.tracker import Tracker

if TYPE_CHECKING:
    from nbprof.model.trace import Overhead, Trace

FEWEST_STEPS = 3
_MOST_UNTRACED_STEPS = 10

# What one event costs, in `clock.speed_ns()`. benchmarks/python_code.py checks these.
_OPERATOR = 72
_SHAPES = 45
_ALLOCATION = 25
_FRAME = 45
_LINE = 55 if sys.version_info >= (3, 12) else 70
_MODULE_CALL = 150
_LIBRARY_CALL = 20 if sys.version_info >= (3, 12) else 35


class StepTimes:
    """When the steps ended: before tracing, during it and after it."""

    def __init__(self) -> None:
        self._phases: list[list[tuple[int, int]]] = [[]]
        self._deadline_ns: float = 0

    @property
    def traced_steps(self) -> int:
        return len(self._phases[1]) if self._phases[1:] else 0

    @property
    def has_enough(self) -> bool:
        """Whether enough steps have been timed after the trace, or no more are to be expected."""
        if len(self._phases) < 3:
            return False
        return len(self._phases[2]) > _MOST_UNTRACED_STEPS or clock.now_ns() > self._deadline_ns

    def next_phase(self) -> None:
        self._deadline_ns = clock.now_ns() + 2 * _MOST_UNTRACED_STEPS * (self.paces_ns()[1] or 0)
        self._phases.append([])

    def add(self, count: int) -> None:
        """Hear that a step may have ended, with the number of steps so far."""
        ends = self._phases[-1]
        if not self.has_enough and (not ends or ends[-1][0] != count):
            ends.append((count, clock.now_ns()))
        if len(self._phases) == 1:
            del ends[: -_MOST_UNTRACED_STEPS - 1]

    def paces_ns(self) -> list[float | None]:
        """Return the median step of each of the three phases, where it has enough steps."""
        paces = [
            [later - earlier for (m, earlier), (n, later) in pairwise(ends) if n == m + 1]
            for ends in (*self._phases, [], [])[:3]
        ]
        return [median(each) if len(each) >= FEWEST_STEPS else None for each in paces]


class HookCounts(NamedTuple):
    boundaries: int = 0
    calls: int = 0
    hot_code_ns: int = 0

    @classmethod
    def of(cls, tracker: Tracker) -> HookCounts:
        hook = tracker.hook
        if hook is None:
            return cls()
        return cls(tracker.boundaries, hook.calls, hook.muted_cost_ns + tracker.muter.spent_ns)

    def since(self, earlier: HookCounts) -> HookCounts:
        return HookCounts(*(now - then for now, then in zip(self, earlier, strict=True)))


def overhead_of(trace: Trace, hook: HookCounts, steps: StepTimes, speed_ns: float) -> Overhead:
    """Work out what tracing added to the traced time. `hook` has the counts for that time."""
    from nbprof.model.events import Kind
    from nbprof.model.trace import Overhead

    events = trace.events
    operators, frames, modules = (
        int(mask.sum())
        for mask in (events.is_call, events.is_a(Kind.PYTHON), events.is_a(Kind.MODULE))
    )
    per_operator = _OPERATOR + (_SHAPES if "--shapes" in trace.provenance.options else 0)
    profiler_ns = speed_ns * (
        operators * per_operator + len(trace.memory.allocations or ()) * _ALLOCATION
    )
    frames_ns, calls_ns = speed_ns * frames * _FRAME, speed_ns * hook.calls * _LIBRARY_CALL
    hook_ns = (
        calls_ns + hook.hot_code_ns + speed_ns * (hook.boundaries * _LINE + modules * _MODULE_CALL)
    )
    added_ns = estimate_ns = profiler_ns + frames_ns + hook_ns

    before_ns, traced_ns, after_ns = steps.paces_ns()
    # Untraced steps still paid for the hook: all of it before, and its look at each call after.
    untraced_ns, shared_ns = (after_ns, calls_ns) if after_ns else (before_ns, hook_ns)
    is_measured = traced_ns is not None and untraced_ns is not None
    if traced_ns and untraced_ns:
        added_ns = max(0, traced_ns - untraced_ns) * steps.traced_steps + shared_ns
    added_ns = min(added_ns, trace.traced.total_ns)
    in_python_ns = added_ns * (frames_ns + hook_ns) / (estimate_ns or 1)
    return Overhead(int(added_ns), "measured" if is_measured else "estimated", int(in_python_ns))
