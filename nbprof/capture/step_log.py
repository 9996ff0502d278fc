"""The signs of a loop's steps, logged for the report and counted for --skip and --steps."""

from __future__ import annotations

from nbprof import clock
from nbprof.capture.overhead import PaceLog
from nbprof.capture.run_log import RunLog
from nbprof.steps import Sign, StepCounter
from nbprof.units import counted

_MOST_UNTRACED_SIGNS = 30_000
_WHAT_A_STEP_IS = "an optimizer's update, a loader's batch or a call of nbprof.step()"
_NEVER_UPDATED = "an optimizer got gradients and never used them: mark steps with nbprof.step()"


class StepLog:
    """`signs` is all that `counter` has been given, so analysis will find the same steps."""

    def __init__(self) -> None:
        self.counter = StepCounter()
        self.signs: list[tuple[int, Sign, int]] = []
        self.pace, self.run = PaceLog(), RunLog()
        self.count = 0
        """The whole steps so far, which start again from 0 when tracing begins."""
        self.marks = 0
        """All those of the recording."""
        self._forgotten_steps = 0
        self._has_begun = self._has_ended = False

    @property
    def count_in_words(self) -> str:
        if self.count:
            return counted(self.count, "step")
        return f"no steps ({_NEVER_UPDATED if self.counter.awaits_update else _WHAT_A_STEP_IS})"

    def add(self, sign: Sign, source: int = 0, samples: int | None = None) -> bool:
        """Log a sign that is given now, and say whether the count has changed."""
        self.marks += sign is Sign.MARK
        if sign is not Sign.TRACING_BEGINS:
            self.run.add(sign, source, samples)
        if self.counter.can_ignore(sign):
            return False
        now_ns, earlier = clock.now_ns(), self.count
        if not self._has_ended:
            if not self._has_begun and len(self.signs) >= _MOST_UNTRACED_SIGNS:
                self.counter, self.signs, self._forgotten_steps = StepCounter(), [], earlier
            self.signs.append((now_ns, sign, source))
        elif self.pace.is_complete(now_ns):
            return False
        self.counter.add(now_ns, sign, source)
        self.count = self._forgotten_steps + self.counter.count
        if sign is Sign.FETCH or (self.count != earlier and sign is not Sign.TRACING_BEGINS):
            self.pace.add(self.count, now_ns)
        return self.count != earlier

    def begin_tracing(self, skip: int) -> None:
        self._has_begun, self._forgotten_steps = True, 0
        # If the skipped steps were counted by their updates, their marks may still be to come.
        self.add(Sign.TRACING_BEGINS, max(0, skip - self.marks))
        self.pace.begin_tracing()

    def end_tracing(self) -> None:
        """From now on, steps are only timed."""
        self._has_ended = True
        self.pace.end_tracing(clock.now_ns())
        self.run.set_traced(False)
