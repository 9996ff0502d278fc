"""Timing every step of a run, in bounded memory and with no wait for the GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from nbprof import clock
from nbprof.capture.process import scheduler
from nbprof.model.run import PaceRow
from nbprof.steps import Sign, StepCounter
from nbprof.tensors.allocator import read_allocator

MOST_ROWS = 256
_SIGNS_REMEMBERED = 10_000
_STEPS_TO_LEARN = 16
_CORE_WAIT_GAP_NS = 50_000_000
_ENDS_A_STEP = (Sign.MARK, Sign.UPDATE, Sign.BATCH_USED)
_RANKS = {None: 0, Sign.CALL: 0, Sign.BATCH: 1, Sign.UPDATE: 2, Sign.MARK: 3}
"""A better sign of steps, once it is seen, replaces a worse one."""


class RunLog:
    """Each row holds twice as many steps whenever the rows have run out.

    Most loops give one and the same sign in each step. Once that is seen, the counter is bypassed.
    """

    def __init__(self) -> None:
        self.steps = 0
        self.basis: Sign | None = None
        self.samples: int | None = None
        """Those of the last step, if the watch could count them."""
        self.device: int | None = None
        self.last_step_ns = self._start_ns = clock.now_ns()
        """When the last step ended."""
        self.after_step: Callable[[], None] | None = None
        self.usual: tuple[Sign, int] | None = None
        """The sign and the source that end each step, while the counter is bypassed."""
        self.open_samples = 0
        self._endings: list[tuple[Sign, int]] = []
        """Those since the last step that had several, or another one."""
        self._is_traced = self._becomes_traced = True
        self._rows, self._size = list[PaceRow](), 1
        self._counter, self._signs, self._forgotten = StepCounter(), 0, 0
        self._open_steps = self._open_ns = 0
        self._waited_ns, self._wait_read_ns = 0, 0

    def add(self, sign: Sign, source: int = 0, samples: int | None = None) -> None:
        """`samples` are those of a batch or of a mark."""
        if samples:
            self.open_samples = samples + self.open_samples * (sign is not Sign.MARK)
        if self.usual == (sign, source):
            self.end_step(clock.now_ns())
            return
        if self.usual:
            if _RANKS.get(sign, 0) < _RANKS[self.basis]:
                return
            self._forget()
        if (counter := self._counter).can_ignore(sign):
            return
        counter.add(now_ns := clock.now_ns(), sign, source)
        self._signs += 1
        if (basis := counter.basis) is not self.basis:
            if _RANKS[basis] < _RANKS[self.basis]:  # The counter is new, and has yet to learn.
                return
            self._start_again(basis)
        has_ended = self._forgotten + counter.count > self.steps
        if sign in _ENDS_A_STEP and not self._is_traced:
            is_alike = has_ended and self._endings[:1] in ([], [(sign, source)])
            self._endings = [*self._endings[-_STEPS_TO_LEARN:], (sign, source)] if is_alike else []
        if has_ended:
            self.end_step(now_ns)
            if len(self._endings) > _STEPS_TO_LEARN and self._endings[0] == (sign, source):
                self.usual = sign, source
            elif self._signs > _SIGNS_REMEMBERED:
                self._forget()

    def set_traced(self, is_traced: bool) -> None:
        """The step that is under way counts as traced if any of it is."""
        if is_traced and not self._is_traced:
            self._close_row()
        self._becomes_traced = is_traced
        self._is_traced |= is_traced

    def start_clock(self) -> None:
        """The first step begins now, once nbprof has set itself up."""
        self._start_ns = clock.now_ns()

    def leave_out(self, duration_ns: int) -> None:
        self._start_ns += duration_ns

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        start_ns = clock.now_ns()
        try:
            yield
        finally:
            self.leave_out(clock.now_ns() - start_ns)
            self._core_wait_ns(0)

    def rows(self) -> tuple[PaceRow, ...]:
        """The last may be short. Its memory is unknown, since this may be in mid-step."""
        return (*self._rows, *([self._open_row(0, None)] if self._open_steps else []))

    def _start_again(self, basis: Sign | None) -> None:
        self.basis, self.steps, self._forgotten = basis, 0, 0
        self._rows, self._size, self._open_steps, self._open_ns = [], 1, 0, 0

    def _forget(self) -> None:
        self._counter, self._signs, self._forgotten = StepCounter(), 0, self.steps
        self.usual, self._endings = None, []

    def end_step(self, now_ns: int) -> None:
        self.steps += 1
        self._open_steps += 1
        self._open_ns += now_ns - self._start_ns
        self._start_ns = self.last_step_ns = now_ns
        self.samples, self.open_samples = self.open_samples or None, 0
        if self._open_steps >= self._size or self._is_traced != self._becomes_traced:
            self._close_row(self._allocated_bytes())
            self._is_traced = self._becomes_traced
        if self.after_step:
            self.after_step()

    def _open_row(self, core_wait_ns: int, allocated_bytes: int | None) -> PaceRow:
        times_ns = self.last_step_ns, max(self._open_ns, 0), core_wait_ns
        steps = self.steps - self._open_steps, self._open_steps
        return PaceRow(*steps, *times_ns, allocated_bytes, self._is_traced, self.samples)

    def _close_row(self, allocated_bytes: int | None = None) -> None:
        if self._open_steps:
            wait_ns = self._core_wait_ns(_CORE_WAIT_GAP_NS)
            self._rows.append(self._open_row(wait_ns, allocated_bytes))
            self._open_steps = self._open_ns = 0
        if len(self._rows) >= MOST_ROWS - 1:
            self._size *= 2
            self._rows = _merged(self._rows, self._size)

    def _allocated_bytes(self) -> int | None:
        sizes = {i: each.allocated_bytes for i, each in (read_allocator() or {}).items()}
        if not any(sizes.values()):
            return None
        self.device = max(sizes, key=sizes.__getitem__)
        return sizes[self.device]

    def _core_wait_ns(self, least_gap_ns: int) -> int:
        """Give the wait since the last reading, unless that was too recent to be worth another."""
        earlier_ns, now_ns = self._waited_ns, clock.now_ns()
        if now_ns - self._wait_read_ns >= least_gap_ns:
            with suppress(OSError):  # Only Linux tells.
                self._waited_ns, self._wait_read_ns = scheduler.core_wait_ns(), now_ns
        return max(self._waited_ns - earlier_ns, 0) if earlier_ns else 0


def _merged(rows: list[PaceRow], most_steps: int) -> list[PaceRow]:
    merged = rows[:1]
    for row in rows[1:]:
        last = merged[-1]
        if last.is_traced != row.is_traced or last.steps + row.steps > most_steps:
            merged.append(row)
            continue
        merged[-1] = replace(
            row,
            first_step=last.first_step,
            steps=last.steps + row.steps,
            total_ns=last.total_ns + row.total_ns,
            core_wait_ns=last.core_wait_ns + row.core_wait_ns,
        )
    return merged
