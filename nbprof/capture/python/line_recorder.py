"""One thread's log of the user's lines. `enter`, `line` and `leave` are the hot path."""

from __future__ import annotations

from array import array
from types import CodeType
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from nbprof.model.columns import Ints, Mask

_Place: TypeAlias = tuple[str, int]

NO_LINE = -1

SHORTEST_OPERATOR_NS = 1500
"""A line that runs for less cannot have called a traced operator or launched a kernel."""


class LineRecorder:
    """Logs a time and a call stack whenever the thread moves to another line or returns to one.

    Stacks are interned, so an entry has the same small size at any depth.
    """

    def __init__(self, thread_id: int) -> None:
        self.thread_id = thread_id
        self.stacks: list[tuple[int, str, int]] = []
        """For each stack, its caller's stack and its own file and line."""
        self.stack = NO_LINE
        self.is_on_a_new_line = False
        """Set when a line runs for the first time. The tracker clears it."""
        self.log = array("q")
        """Pairs: a time, then twice the stack plus 1 if the line begins there."""
        self.kept: list[tuple[Ints, Ints, Ints, Mask]] = []
        """Runs moved out of the log by `fold`: their stacks, starts, ends and hits."""
        self.folded_ns = array("q")
        self.folded_hits = array("q")
        self._code: CodeType | None = None
        self._caller = NO_LINE
        self._stack_by_line: dict[int, int] = {}
        self._tables: dict[tuple[int, str], dict[int, int]] = {}
        self._places: dict[int, frozenset[_Place]] = {NO_LINE: frozenset()}
        self._interned: dict[tuple[frozenset[_Place], _Place], int] = {}
        self._frames: list[tuple[CodeType | None, int, dict[int, int], int]] = []

    @property
    def is_inside_a_line(self) -> bool:
        return self.stack != NO_LINE

    def enter(self, code: CodeType) -> None:
        self._frames.append((self._code, self._caller, self._stack_by_line, self.stack))
        self._code, self._caller = code, self.stack
        self._stack_by_line = self._tables.setdefault((self.stack, code.co_filename), {})

    def line(self, code: CodeType, line: int, now_ns: int, is_hit: bool = True) -> None:
        if code is not self._code:
            self._find_frame(code)
        stack = self._stack_by_line.get(line)
        if stack is None:
            stack = self._stack_by_line[line] = self._intern((code.co_filename, line))
        self.stack = stack
        self.log.fromlist([now_ns, stack + stack + is_hit])  # One call: an interrupt splits none.

    def leave(self, code: CodeType, now_ns: int) -> None:
        if code is self._code or self._unwind_to(code):
            self._code, self._caller, self._stack_by_line, self.stack = self._frames.pop()
            self.log.fromlist([now_ns, 2 * self.stack])

    def pause(self, now_ns: int) -> None:
        """Charge the time from now to no line, until `resume` or the next line."""
        self.log.fromlist([now_ns, 2 * NO_LINE])

    def resume(self, now_ns: int) -> None:
        self.log.fromlist([now_ns, 2 * self.stack])

    def clear(self) -> None:
        del self.log[:], self.kept[:], self.folded_ns[:], self.folded_hits[:]

    def fold(self, keep_from_ns: int | None, shortest_ns: int = SHORTEST_OPERATOR_NS) -> None:
        """Empty the log into totals, keeping the times of only those runs that may own an event.

        Those are the runs that are long enough and end after `keep_from_ns`, when tracing began.
        """
        import numpy as np

        entries = np.array(self.log, np.int64).reshape(-1, 2)
        del self.log[:-2]  # The last run is still open.
        times_ns = np.maximum.accumulate(entries[:, 0])  # A signal handler can log out of turn.
        start_ns, end_ns = times_ns[:-1], times_ns[1:]
        stack, is_hit = entries[:-1, 1] >> 1, (entries[:-1, 1] & 1).astype(bool)

        on_a_line = stack != NO_LINE
        keep = on_a_line & (end_ns - start_ns >= shortest_ns)
        keep &= False if keep_from_ns is None else end_ns >= keep_from_ns
        self.kept.append((stack[keep].astype(np.int32), start_ns[keep], end_ns[keep], is_hit[keep]))
        fold = on_a_line & ~keep
        for totals, values in ((self.folded_ns, end_ns - start_ns), (self.folded_hits, is_hit)):
            totals.extend([0] * (len(self.stacks) - len(totals)))
            np.add.at(np.frombuffer(totals, np.int64), stack[fold], values[fold].astype(np.int64))

    def _intern(self, place: _Place) -> int:
        # Totals depend only on which lines are on a stack, not on their order or number. Sharing
        # stacks on that basis keeps a branching recursion from making millions of them.
        self.is_on_a_new_line = True
        places = self._places[self._caller] | {place}
        stack = self._interned.setdefault((places, place), len(self.stacks))
        if stack == len(self.stacks):
            self._places[stack] = places
            self.stacks.append((self._caller, *place))
        return stack

    def _find_frame(self, code: CodeType) -> None:
        """Recover from a call or a return that went unseen."""
        if not self._unwind_to(code):
            self.enter(code)

    def _unwind_to(self, code: CodeType) -> bool:
        for depth in reversed(range(len(self._frames))):
            if self._frames[depth][0] is code:
                self._code, self._caller, self._stack_by_line, self.stack = self._frames[depth]
                del self._frames[depth:]
                return True
        return False
