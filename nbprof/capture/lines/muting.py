"""Letting hot code run unreported, and accounting for its time."""

from __future__ import annotations

from types import FrameType
from typing import NamedTuple

from nbprof import clock
from nbprof.capture.lines.hook import Hook
from nbprof.capture.lines.hot_code import WINDOW, HotCodeFinder
from nbprof.capture.lines.line_recorder import KINDS, LineRecorder
from nbprof.source.sources import Sources


class _Silence(NamedTuple):
    hook: Hook
    position: int
    """Of its run in the log."""
    caller: int | None
    """For a recursion, the stack that called it."""


class Muter:
    """Charges a silence to the hot loop's first line, or else to the line that calls the hot code.

    Any work that is launched meanwhile lands there too. The next event ends the silence.
    """

    def __init__(
        self,
        recorder: LineRecorder,
        finder: HotCodeFinder,
        sources: Sources,
        places: set[tuple[int, int | None]],
    ) -> None:
        """`places` gains the code that is muted, as `Logs.muted` describes."""
        self.silence: _Silence | None = None
        self._places = places
        self.spent_ns = 0
        """On finding, muting and unmuting hot code."""
        self._recorder, self._finder, self._sources = recorder, finder, sources

    def mute(self, hook: Hook, frame: FrameType) -> None:
        recorder, running = self._recorder, self._sources.running(frame)
        chosen = self._finder.choose(running)
        if chosen is None:
            return
        hot, header = chosen
        stacks, depth = recorder.follow(running), running.index(hot.owner)
        callees = [id(each.f_code) for each in running[depth + 1 :]]
        is_recursion = header is None and len(set(callees)) < len(callees)
        if header is None:
            header = stacks[depth + 1] if is_recursion else stacks[depth]
        self._places.update((id(hot.owner.f_code), offset) for offset in hot.offsets)
        self._places.update((id(code), None) for code in hot.functions)
        recorder.charge(header, clock.now_ns())
        self.silence = _Silence(
            hook, len(recorder.log) - 2, stacks[depth] if is_recursion else None
        )
        hook.mute(hot, running)

    def wake(self, frame: FrameType | None, was_cut_short: bool = False) -> None:
        """End any silence, and find out where the code has got to."""
        if self.silence is None:
            return
        (hook, position, caller), woken_ns = self.silence, clock.now_ns()
        recorder, running = self._recorder, self._sources.running(frame)
        hook.unmute(running)
        recorder.follow(running)
        start_ns, entry = recorder.log[position : position + 2]
        code = recorder.stacks[entry // KINDS].code
        if caller is not None and not any(each.f_code is code for each in running):
            # The recursion returned unseen, and the rest of its caller's line ran too.
            recorder.log[position + 1] = KINDS * caller
        now_ns = clock.now_ns()
        recorder.resume(now_ns)
        self.spent_ns += now_ns - woken_ns
        self._finder.after_muting(now_ns - start_ns, was_cut_short)
        self.silence, recorder.review_at = None, len(recorder.log) + WINDOW
