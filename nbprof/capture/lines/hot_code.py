"""Noticing plain Python that runs so often that reporting its lines would dominate its time.

The log is looked at one window of runs at a time. A window is plain if no run in it can have called
an operator or launched a kernel: each is too short for a launch, and its line has either been too
quick for an operator or run often while PyTorch's count of operators stood still. Plain windows
that follow one another form a streak, in which loops and repeated calls show.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from types import CodeType, FrameType

from nbprof import clock
from nbprof.capture.lines.hook import HotCode
from nbprof.capture.lines.line_recorder import (
    CALL_BEGINS,
    CALL_RESUMES,
    CARRIES_ON,
    KINDS,
    NO_LINE,
    LineRecorder,
)
from nbprof.source.bytecode import Positions

WINDOW = 2 * 64
"""In items of the log."""

_FEWEST_HITS = 1500
"""A line is counted exactly at least this far."""
_MORE_THAN_A_BLOCK = 600
"""PyTorch's count of operators moves at least once in this many."""
_QUICKEST_OPERATOR, _QUICKEST_LAUNCH, _SLOW_PYTHON = (
    (130 if sys.version_info >= (3, 12) else 160),
    400,
    1200,
)
"""The lengths of runs, hook included, in `clock.speed_ns()`."""
_LONG_MUTE_NS = 1_000_000


class HotCodeFinder:
    def __init__(self, recorder: LineRecorder) -> None:
        self._recorder = recorder
        self._speed_ns, self._has_checked_speed = clock.speed_ns(), False
        self._longest = _QUICKEST_LAUNCH
        self._count_operators: Callable[[], int] | None = lambda: 0
        self._operators = 0
        self._hits, self._hits_without_operators = Counter[int](), Counter[int]()
        self._seen_quick: set[int] = set()
        """Entries that have been quick since the count of operators last moved."""
        self._functions: dict[int, CodeType] = {}
        """Those that have run from start to end within a streak."""
        self._entered: set[int] = set()
        self._lines: dict[int, dict[int, int]] = {}
        """For each code object, the last stack of each offset that the streak has run."""
        self._loops: dict[int, set[tuple[int, int]]] = {}
        """For each code object, the ranges of offsets that the streak has jumped back over."""
        self._last_offsets: dict[int, int] = {}
        self._positions = Positions()
        self._skips_a_window = False
        self._allows_for_calls = True
        """Whether runs that might hold a tiny operator get the benefit of the doubt."""

    def begin_tracing(self, count_operators: Callable[[], int] | None, on_gpu: bool) -> None:
        self._count_operators = count_operators
        self._seen_quick.clear()
        self._hits_without_operators.clear()
        if not on_gpu:
            self._longest = _SLOW_PYTHON

    def for_another_thread(self, recorder: LineRecorder) -> HotCodeFinder:
        """Make a finder that goes by time alone, since other threads move the count too."""
        finder = HotCodeFinder(recorder)
        finder.begin_tracing(None, on_gpu=True)
        return finder

    def is_hot(self) -> bool:
        """Take in the log's last window, and say whether it is plain code that has run often."""
        log, longest_ns = self._recorder.log, self._longest * self._speed_ns
        skips, self._skips_a_window = self._skips_a_window, False
        if skips or len(log) < WINDOW or log[-2] - log[-WINDOW] > longest_ns * WINDOW // 2:
            return self._end_streak()
        times_ns, entries = log[-WINDOW::2], log[1 - WINDOW :: 2]
        if self._count_operators and self._operators != (now := self._count_operators()):
            self._operators = now
            self._seen_quick.clear()
            self._hits_without_operators.clear()
        elif self._count_operators:
            self._hits_without_operators.update(entries)
        self._hits.update(entries)
        if max(map(self._hits.__getitem__, entries)) < _FEWEST_HITS:
            return self._end_streak()
        if not self._has_checked_speed:  # By a speed from a slow spell, operators look quick.
            self._speed_ns, self._has_checked_speed = min(self._speed_ns, clock.speed_ns()), True
        quick_ns = _QUICKEST_OPERATOR * self._speed_ns
        if self._allows_for_calls and self._hits_without_operators[entries[-1]] >= _FEWEST_HITS:
            quick_ns *= 2  # A run that ends in a call or a return has more of the hook in it.
        for entry, start_ns, end_ns in zip(entries, times_ns, times_ns[1:], strict=False):
            if end_ns - start_ns <= quick_ns:
                self._seen_quick.add(entry)
            elif end_ns - start_ns > longest_ns or not (
                entry in self._seen_quick
                or self._hits_without_operators[entry] >= _MORE_THAN_A_BLOCK
            ):
                return self._end_streak()
        self._add_to_streak(entries)
        return True

    def choose(self, running: Sequence[FrameType]) -> tuple[HotCode, int | None] | None:
        """Choose what to mute after a hot window, and the stack of its loop's first line if any."""
        inside = list(running)
        while len(inside) > 1 and id(inside[-1].f_code) in self._functions:
            inside.pop()
        owner, key = inside[-1], id(inside[-1].f_code)
        functions = [code for each, code in self._functions.items() if each in self._entered]
        functions += [frame.f_code for frame in running[len(inside) :]]
        if any(code is owner.f_code for code in functions):
            return None
        first, last = _loop_around(self._last_offsets.get(key, -1), self._loops.get(key, set()))
        lines = {o: stack for o, stack in self._lines.get(key, {}).items() if first <= o <= last}
        if not lines and len(inside) == len(running) and not functions:
            return None
        line_of = {offset: self._positions.line_at(owner.f_code, offset) for offset in lines}
        header = lines[min(lines, key=line_of.__getitem__)] if lines else None
        return HotCode(owner, frozenset(lines), functions), header

    def after_muting(self, muted_ns: int, was_cut_short: bool) -> None:
        """After a brief mute, keep the loop's history, so that the loop around it can be muted."""
        if self._count_operators and self._operators != self._count_operators():
            self._allows_for_calls = False  # The muted code did call operators.
            self._functions.clear()
        if muted_ns >= _LONG_MUTE_NS:
            entered = set(self._entered) if was_cut_short else set()
            self._end_streak()
            self._entered = entered
            if not self._count_operators:
                self._seen_quick.clear()
            self._skips_a_window = not was_cut_short  # It holds the lines between two loops.

    def _end_streak(self) -> bool:
        for memory in (self._entered, self._lines, self._loops, self._last_offsets):
            memory.clear()
        return False

    def _add_to_streak(self, entries: Sequence[int]) -> None:
        stacks, log = self._recorder.stacks, self._recorder.log
        # The window may open with the return from a muted loop's function.
        before = log[-WINDOW - 1] // KINDS if len(log) > WINDOW else NO_LINE
        code = None if before == NO_LINE else stacks[before].code
        for entry in entries:
            stack, kind = divmod(entry, KINDS)
            if kind == CARRIES_ON and code and id(code) in self._entered:
                self._functions[id(code)] = code
            if stack == NO_LINE:
                code = None
                continue
            _, code, offset, _ = stacks[stack]
            key = id(code)
            if kind in (CALL_BEGINS, CALL_RESUMES):
                self._entered.add(key)
            elif kind != CARRIES_ON and offset <= self._last_offsets.get(key, -1):
                self._loops.setdefault(key, set()).add((offset, self._last_offsets[key]))
            if kind != CARRIES_ON:
                self._lines.setdefault(key, {})[offset] = stack
            self._last_offsets[key] = offset


def _loop_around(offset: int, jumps: set[tuple[int, int]]) -> tuple[int, int]:
    """Join the overlapping ranges that hold the offset. The result is empty if there are none."""
    first, last = 0, -1
    for start, end in sorted(jumps):
        if start > last:
            if first <= offset <= last:
                break
            first = start
        last = max(last, end)
    return (first, last) if first <= offset <= last else (0, -1)
