"""One thread's log of the user's lines. `line` and `leave` are the hot path."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import NamedTuple, TypeAlias

NO_LINE = -1

# How a run begins. An entry of the log is four times its stack, plus one of these.
CARRIES_ON, LINE_BEGINS, CALL_RESUMES, CALL_BEGINS = range(4)
KINDS = 4

_MOST_STACKS = 30_000

_State: TypeAlias = tuple[int, int, dict[int, int], int]


class Stack(NamedTuple):
    caller: int
    code: CodeType
    offset: int
    """Of the instruction at which the line was entered."""
    places: int
    """A bit for each offset that is on the stack."""


class LineRecorder:
    """Logs a time and a call stack whenever the thread moves to another line or returns to one.

    Stacks are interned, so an entry has the same small size at any depth. Frames are known by their
    ids, because holding one would keep its variables alive.
    """

    def __init__(self, thread_id: int) -> None:
        self.thread_id = thread_id
        self.stacks: list[Stack] = []
        self.stack = NO_LINE
        self.log = array("q")
        """Pairs of a time and an entry."""
        self.review_at = 0
        """The length of the log at which to look for hot code."""
        self.is_on_a_new_line = False
        self.has_shortened_stacks = False
        self.folded_ns: dict[int, int] = {}
        self.folded_entries: dict[int, int] = {}
        """For each entry, the time and the number of its runs that are no longer in the log."""
        self._frame = 0
        self._caller = NO_LINE
        self._stack_by_offset: dict[int, int] = {}
        self._outer: dict[int, _State] = {}
        """The frames that are waiting for a call to return, outermost first."""
        self._tables: dict[tuple[int, int], dict[int, int]] = {}
        self._bits: dict[tuple[int, int], int] = {}
        self._interned: dict[tuple[int, int], int] = {}
        self._offsets_of_lines: dict[tuple[int, int], int] = {}

    @property
    def is_inside_a_line(self) -> bool:
        return self.stack != NO_LINE

    def line(self, frame: FrameType, offset: int, now_ns: int, kind: int = LINE_BEGINS) -> None:
        if id(frame) != self._frame and self._switch_to(frame) and kind == LINE_BEGINS:
            kind = CALL_BEGINS
        stack = self._stack_by_offset.get(offset)
        if stack is None:
            stack = self._intern(frame, offset)
        self.stack = stack
        self.log.fromlist([now_ns, KINDS * stack + kind])  # One call: an interrupt splits none.

    def leave(self, frame: FrameType, now_ns: int) -> None:
        if id(frame) == self._frame or (id(frame) in self._outer and not self._switch_to(frame)):
            self._frame, self._caller, self._stack_by_offset, self.stack = self._outer.popitem()[1]
            self.log.fromlist([now_ns, KINDS * self.stack])

    def follow(self, running: Iterable[FrameType]) -> list[int]:
        """Catch up with these frames, outermost first, and return the stack of each."""
        self._frame, self._caller, self._stack_by_offset, self.stack = 0, NO_LINE, {}, NO_LINE
        self._outer.clear()
        stacks = []
        for frame in running:
            self._switch_to(frame)
            offset = self._offsets_of_lines.get((id(frame.f_code), frame.f_lineno), frame.f_lasti)
            stack = self._stack_by_offset.get(offset)
            self.stack = self._intern(frame, offset) if stack is None else stack
            stacks.append(self.stack)
        return stacks

    def charge(self, stack: int, now_ns: int) -> None:
        """Charge the time from now to this stack, until the next line."""
        self.log.fromlist([now_ns, KINDS * stack])

    def pause(self, now_ns: int) -> None:
        self.charge(NO_LINE, now_ns)

    def resume(self, now_ns: int) -> None:
        self.charge(self.stack, now_ns)

    def clear(self) -> None:
        del self.log[:]
        self.folded_ns.clear()
        self.folded_entries.clear()

    def fold(self, first: int) -> None:
        """Replace the finished runs from this position in the log by their totals."""
        log, times_ns, counts = self.log, self.folded_ns, self.folded_entries
        for start_ns, entry, end_ns in zip(
            log[first::2], log[first + 1 :: 2], log[first + 2 :: 2], strict=False
        ):
            times_ns[entry] = times_ns.get(entry, 0) + end_ns - start_ns
            counts[entry] = counts.get(entry, 0) + 1
        follows_a_gap = first > 0 and log[first - 1] == KINDS * NO_LINE
        log[first:-2] = array("q", [] if follows_a_gap else [log[first], KINDS * NO_LINE])

    def _switch_to(self, frame: FrameType) -> bool:
        """Make this the current frame, and say whether that is a new call."""
        if id(frame) in self._outer:  # Its callees ended unseen.
            while self._frame != id(frame):
                _, state = self._outer.popitem()
                self._frame, self._caller, self._stack_by_offset, self.stack = state
            return False
        self._outer[self._frame] = self._frame, self._caller, self._stack_by_offset, self.stack
        self._frame, self._caller = id(frame), self.stack
        table = self._tables.get(key := (self.stack, id(frame.f_code)))
        if table is None:
            table = self._new_table(key)
        self._stack_by_offset = table
        return True

    def _new_table(self, key: tuple[int, int]) -> dict[int, int]:
        if len(self.stacks) >= _MOST_STACKS:  # Then keep only the outermost of the callers.
            self.has_shortened_stacks = True
            while self._caller != NO_LINE and self.stacks[self._caller].caller != NO_LINE:
                self._caller = self.stacks[self._caller].caller
            key = self._caller, key[1]
        return self._tables.setdefault(key, {})

    def _intern(self, frame: FrameType, offset: int) -> int:
        # Totals depend only on which lines are on a stack, not on their order or number. Sharing
        # stacks on that basis keeps a branching recursion from making millions of them.
        code = frame.f_code
        if (id(code), offset) not in self._bits:
            self._bits[id(code), offset] = len(self._bits)
            self._offsets_of_lines.setdefault((id(code), frame.f_lineno), offset)
            self.is_on_a_new_line = True
        bit = self._bits[id(code), offset]
        places = 1 << bit | (0 if self._caller == NO_LINE else self.stacks[self._caller].places)
        stack = self._interned.setdefault((places, bit), len(self.stacks))
        if stack == len(self.stacks):
            self.stacks.append(Stack(self._caller, code, offset, places))
        self._stack_by_offset[offset] = stack
        return stack
