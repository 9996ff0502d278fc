"""Noticing plain Python that runs so often that reporting its lines would dominate its time.

The log is looked at one window of runs at a time. A window is plain if no run in it can have called
an operator or launched a kernel: each is too short for a launch, and its line has either been too
quick for an operator or run often while PyTorch's count of operators stood still. A machine's speed
swings, so the count has the last word: quickness clears no line that ran while the count moved.
Plain windows that follow one another form a streak, in which loops and repeated calls show.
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
    LINE_BEGINS,
    NO_LINE,
    LineRecorder,
)
from nbprof.source.bytecode import Positions

WINDOW = 2 * 64
"""In items of the log."""

_FEWEST_HITS = 1500
"""A line is counted exactly at least this far."""
_MORE_THAN_A_BLOCK = 520
"""PyTorch's count of operators moves at least once in this many."""
_QUICKEST_OPERATOR, _QUICKEST_LAUNCH, _SLOW_PYTHON = (
    (130 if sys.version_info >= (3, 12) else 120),
    400,
    1200,
)
"""The lengths of runs, hook included, in `clock.speed_ns()`."""
_ROOM_FOR_A_CALL = 1.4
"""A run that begins or ends with a call or a return has more of the hook in it, by this factor."""
_LONG_MUTE_NS = 1_000_000


class HotCodeFinder:
    def __init__(self, recorder: LineRecorder) -> None:
        self._recorder = recorder
        self._speed_ns = clock.speed_ns()
        self._longest = _QUICKEST_LAUNCH
        self._count_operators: Callable[[], int] | None = lambda: 0
        self._operators = 0
        self._hits, self._hits_without_operators = Counter[int](), Counter[int]()
        self._plain: set[int] = set()
        """Entries that have been found plain since the count of operators last moved."""
        self._suspects: set[int] = set()
        """Entries of quick or muted code during which the count moved."""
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

    def begin_tracing(self, count_operators: Callable[[], int] | None, on_gpu: bool) -> None:
        self._count_operators = count_operators
        self._operators = count_operators() if count_operators else 0
        self._plain.clear()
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
        has_count_moved = self._read_count()
        if skips or len(log) < WINDOW or log[-2] - log[-WINDOW] > longest_ns * WINDOW // 2:
            return self._end_streak()
        times_ns, entries = log[-WINDOW::2], log[1 - WINDOW :: 2]
        if has_count_moved:
            self._suspects.update(entries)
        elif self._count_operators:
            self._hits_without_operators.update(entries)
        self._hits.update(entries)
        if max(map(self._hits.__getitem__, entries)) < _FEWEST_HITS:
            return self._end_streak()
        runs = zip(entries, entries[1:], times_ns, times_ns[1:], strict=False)
        for entry, next_entry, start_ns, end_ns in runs:
            length_ns = end_ns - start_ns
            if length_ns > longest_ns:
                return self._end_streak()
            if entry not in self._plain:
                if not self._is_plain(entry, next_entry, length_ns):
                    return self._end_streak()
                self._plain.add(entry)
                self._suspects.discard(entry)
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
        muted = set(self._plain)
        if self._read_count():  # The muted code did call operators.
            self._suspects |= muted
            self._functions.clear()
        if muted_ns >= _LONG_MUTE_NS:
            entered = set(self._entered) if was_cut_short else set()
            self._end_streak()
            self._entered = entered
            if not self._count_operators:
                self._plain.clear()
            self._skips_a_window = not was_cut_short  # It holds the lines between two loops.

    def _is_plain(self, entry: int, next_entry: int, length_ns: int) -> bool:
        if self._hits_without_operators[entry] >= _MORE_THAN_A_BLOCK:
            return True
        is_between_lines = entry % KINDS == next_entry % KINDS == LINE_BEGINS
        quickest = _QUICKEST_OPERATOR * (1 if is_between_lines else _ROOM_FOR_A_CALL)
        if entry in self._suspects or length_ns > quickest * self._speed_ns:
            return False
        # By a speed that was read in a slow spell, operators look quick.
        self._speed_ns = min(self._speed_ns, clock.speed_ns(repeats=3))
        return length_ns <= quickest * self._speed_ns

    def _read_count(self) -> bool:
        """Say whether the count of operators has moved, and if so forget what looked plain."""
        if not self._count_operators or self._operators == (now := self._count_operators()):
            return False
        self._operators = now
        self._plain.clear()
        self._hits_without_operators.clear()
        return True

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
