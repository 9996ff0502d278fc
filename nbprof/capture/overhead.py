"""How much tracing slowed the host: measured against untraced steps, or else estimated."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from nbprof.model.trace import Overhead, Trace

_FEWEST_STEPS = 3
_MOST_UNTRACED_STEPS = 10

# What one event costs, in `clock.speed_ns()`. benchmarks/python_code.py checks these.
_OPERATOR = 72
_XLA_SPAN = 20
_SHAPES = 45
_ALLOCATION = 25
_FRAME = 45
_LINE = 55 if sys.version_info >= (3, 12) else 70
_MODULE_CALL = 150
_LIBRARY_CALL = 20 if sys.version_info >= (3, 12) else 35

_LEAST_GROWTH = 1.08


class _StepEnd(NamedTuple):
    steps_so_far: int
    """From 0 again when tracing begins."""
    time_ns: int


class PaceLog:
    """When steps ended: the last few before tracing, all during it, and the first few after it."""

    def __init__(self) -> None:
        self.before = deque[_StepEnd](maxlen=_MOST_UNTRACED_STEPS + 1)
        self.traced: list[_StepEnd] = []
        self.after: list[_StepEnd] = []
        self._ends: deque[_StepEnd] | list[_StepEnd] = self.before
        self._deadline_ns: float = 0

    def begin_tracing(self) -> None:
        self._ends = self.traced

    def end_tracing(self, now_ns: int) -> None:
        self._ends = self.after
        self._deadline_ns = now_ns + 2 * _MOST_UNTRACED_STEPS * (_pace_ns(self.traced) or 0)

    def is_complete(self, now_ns: int) -> bool:
        """Say whether enough steps were timed after the trace, or no more are to be expected."""
        is_full = len(self.after) > _MOST_UNTRACED_STEPS or now_ns > self._deadline_ns
        return self._ends is self.after and is_full

    def add(self, steps_so_far: int, now_ns: int) -> None:
        """Hear that a step may have ended."""
        ends = self._ends
        if (not ends or ends[-1].steps_so_far != steps_so_far) and not self.is_complete(now_ns):
            ends.append(_StepEnd(steps_so_far, now_ns))


def _steps_ns(ends: Sequence[_StepEnd]) -> list[int]:
    return [later - earlier for (m, earlier), (n, later) in pairwise(ends) if n == m + 1]


def _pace_ns(ends: Sequence[_StepEnd]) -> float | None:
    """Return the median step, if there are enough."""
    return median(steps_ns) if len(steps_ns := _steps_ns(ends)) >= _FEWEST_STEPS else None


def _grows(ends: Sequence[_StepEnd]) -> bool:
    steps_ns = _steps_ns(ends)
    half = len(steps_ns) // 2
    return half > 0 and median(steps_ns[-half:]) > _LEAST_GROWTH * median(steps_ns[:half])


class HookCounts(NamedTuple):
    """What the interpreter's hook has been called for."""

    boundaries: int = 0
    calls: int = 0
    hot_code_ns: int = 0

    def since(self, earlier: HookCounts) -> HookCounts:
        return HookCounts(*(now - then for now, then in zip(self, earlier, strict=True)))


def overhead_of(trace: Trace, hook: HookCounts, pace: PaceLog, speed_ns: float) -> Overhead:
    """Work out what tracing added to the traced time. `hook` has the counts for that time."""
    from nbprof.model.events import Kind
    from nbprof.model.trace import Overhead

    events = trace.events
    operators, frames, modules = (
        int(mask.sum())
        for mask in (events.is_call, events.is_a(Kind.PYTHON), events.is_a(Kind.MODULE))
    )
    per_operator = _OPERATOR + (_SHAPES if "--shapes" in trace.provenance.options else 0)
    if trace.provenance.is_xla:
        per_operator = _XLA_SPAN
    profiler_ns = speed_ns * (
        operators * per_operator + len(trace.memory.allocations or ()) * _ALLOCATION
    )
    frames_ns, calls_ns = speed_ns * frames * _FRAME, speed_ns * hook.calls * _LIBRARY_CALL
    hook_ns = (
        calls_ns + hook.hot_code_ns + speed_ns * (hook.boundaries * _LINE + modules * _MODULE_CALL)
    )
    added_ns = estimate_ns = profiler_ns + frames_ns + hook_ns

    before_ns, traced_ns, after_ns = map(_pace_ns, (pace.before, pace.traced, pace.after))
    # The steps before tracing paid for the hook too.
    untraced_ns, shared_ns = (after_ns, 0) if after_ns else (before_ns, hook_ns)
    if _grows(pace.traced) and _grows(pace.after if after_ns else pace.before):
        untraced_ns = None  # The difference would be the run's own slowdown.
    is_measured = traced_ns is not None and untraced_ns is not None
    if traced_ns and untraced_ns:
        added_ns = max(0, traced_ns - untraced_ns) * pace.traced[-1].steps_so_far + shared_ns
    added_ns = min(added_ns, trace.traced.total_ns)
    in_python_ns = added_ns * (frames_ns + hook_ns) / (estimate_ns or 1)
    return Overhead(int(added_ns), "measured" if is_measured else "estimated", int(in_python_ns))
