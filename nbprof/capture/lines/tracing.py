"""The `sys.settrace` hook for Python 3.11, and the `sys.setprofile` fallback for any version.

The fallback is used when other tools, such as a debugger, hold the usual hook.
"""

from __future__ import annotations

import builtins
import dis
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from types import CodeType, FrameType
from typing import Any, TypeAlias

from nbprof import clock
from nbprof.capture.lines.hook import HotCode, Listener, Watch
from nbprof.capture.lines.interrupts import starts_uninterrupted
from nbprof.source.bytecode import is_cell_body
from nbprof.source.user_code import SHARED_FILENAMES

_Callback: TypeAlias = Callable[[FrameType, str, Any], Any]

_MUTED_EVENT, _COUNTING = 20, 10
"""What a muted line or call costs, and what counting it adds, in `clock.speed_ns()`."""
_LARGEST_SHARE = 0.9

_YIELD = dis.opmap["YIELD_VALUE"]
_FIRST_RESUME = bytes([dis.opmap["RESUME"], 0])
_CAN_RESUME = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR


class TraceHook:
    """The `sys.settrace` hook. Its hottest callbacks are closures, which are faster to call."""

    sees_lines = True

    def __init__(self, listener: Listener, all_threads: bool) -> None:
        self.muted_cost_ns = 0
        self._listener = listener
        self._all_threads = all_threads
        self._is_active = False
        self._ignored_files: set[str] = set()
        self._watches: dict[str, dict[str, Watch]] = {}
        self._trace, self._count_calls = self._make_trace()
        self._global_trace = self._trace
        self._muted_functions: tuple[CodeType, ...] = ()
        self._silence: tuple[Hashable, int] | None = None
        self._muted_shares: dict[Hashable, float] = {}
        """For each piece of hot code, the share of its muted time that the callbacks take."""
        self._counted_events = 0
        self._suspension: weakref.ref[Any] | None = None

    @property
    def calls(self) -> int:
        return self._count_calls()

    @property
    def callbacks(self) -> Sequence[Callable[..., Any]]:
        muted = _muted_callbacks(self._trace, self._trace, frozenset(), ())
        own = self._trace, self._trace_user_frame, self._trace_watched_frame
        return *own, *muted, self._counted(self._trace)

    def install(self, running: Sequence[FrameType]) -> bool:
        if sys.gettrace() is not None:
            return False
        self._is_active = True
        self.unmute(running)
        if self._all_threads and threading.gettrace() is None:
            threading.settrace(self._trace)
        sys.settrace(self._trace)
        return True

    def is_installed(self) -> bool:
        return sys.gettrace() is (None if self._is_suspended else self._global_trace)

    @property
    def _is_suspended(self) -> bool:
        return self._suspension is not None and self._suspension() is not None

    def mute(self, hot: HotCode, running: Sequence[FrameType]) -> None:
        self._muted_functions = tuple(hot.functions)
        on_call, on_line = _muted_callbacks(
            self._trace, self._trace_user_frame, hot.offsets, self._muted_functions
        )
        # Counting costs as much again, so only the first silence of each piece of code is counted.
        key = id(hot.owner.f_code), hot.offsets, len(hot.functions)
        is_counted = key not in self._muted_shares
        if is_counted:
            on_call, on_line = self._counted(on_call), self._counted(on_line)
        inside = running[running.index(hot.owner) + 1 :]
        for frame in inside:
            frame.f_trace = None
        hot.owner.f_trace, self._global_trace = on_line, on_call
        self._silence, self._counted_events = (key, clock.now_ns()), 0
        if len(inside) > 1 and not is_counted and _call_nothing_else(hot.functions):
            self._suspend_during(inside[0], on_call)
        else:
            sys.settrace(on_call)

    def _suspend_during(self, call: FrameType, on_call: _Callback) -> None:
        """Turn tracing off until this call ends. Even an idle hook slows a recursion sevenfold.

        The frame's trace function dies with the frame, and its death turns tracing on again.
        """
        call.f_trace = token = lambda *_: None
        resume = partial(next, map(sys.settrace, [on_call]))  # In C, where no interrupt lands.
        self._suspension = weakref.ref(token, resume)
        sys.settrace(None)

    def unmute(self, running: Sequence[FrameType]) -> None:
        silence, self._silence, self._muted_functions = self._silence, None, ()
        is_suspended, self._suspension = self._is_suspended, None
        if silence and not is_suspended:
            muted_ns = clock.now_ns() - silence[1]
            if silence[0] in self._muted_shares:
                self.muted_cost_ns += int(self._muted_shares[silence[0]] * muted_ns)
            elif self._counted_events:
                self._learn_share(silence[0], muted_ns)
        if sys.gettrace() in (None, self._global_trace):  # Otherwise a debugger has the frames.
            for frame in running:
                frame.f_trace = self._trace_user_frame
            if sys.gettrace() or is_suspended:
                sys.settrace(self._trace)
        self._global_trace = self._trace

    def _learn_share(self, key: Hashable, muted_ns: int) -> None:
        unit_ns = self._counted_events * clock.speed_ns(repeats=3)
        counting_ns = min(_COUNTING * unit_ns, muted_ns / 2)
        share = min(_MUTED_EVENT * unit_ns / (muted_ns - counting_ns or 1), _LARGEST_SHARE)
        self.muted_cost_ns += int(counting_ns + share * (muted_ns - counting_ns))
        self._muted_shares[key] = share

    def remove(self) -> None:
        # Other threads can only unhook themselves. With nothing cached, their next call does.
        self._is_active, self._suspension = False, None
        self._ignored_files.clear()
        self._watches.clear()
        if self.is_installed():
            sys.settrace(None)
        if threading.gettrace() is self._trace:
            threading.settrace(None)
        self._leave_running_frames()

    def _leave_running_frames(self) -> None:
        ours = {callback.__code__ for callback in self.callbacks}
        frame: FrameType | None = sys._getframe()
        while frame:
            if getattr(frame.f_trace, "__code__", None) in ours:
                frame.f_trace = None
            frame = frame.f_back

    def _make_trace(self) -> tuple[_Callback, Callable[[], int]]:
        """Make the function that every call costs, and one that says how often it has run."""
        ignored_files, watched_files, calls = self._ignored_files, self._watches, 0
        trace_watched_frame = self._trace_watched_frame

        @starts_uninterrupted
        def trace(frame: FrameType, _event: str, _arg: Any) -> Any:
            nonlocal calls
            calls += 1
            code = frame.f_code
            if code.co_filename in ignored_files:
                return None
            try:
                watches = watched_files.get(code.co_filename)
                if watches is None:
                    return self._on_other_call(frame)
                if code.co_name in watches:
                    watches[code.co_name].enter(frame)
                    frame.f_trace_lines = False
                    return trace_watched_frame
            except BaseException as error:
                self._listener.caught(error)
            return None

        return trace, lambda: calls

    def _counted(self, callback: _Callback) -> _Callback:
        @starts_uninterrupted
        def count(frame: FrameType, event: str, arg: Any) -> Any:
            self._counted_events += 1
            return callback(frame, event, arg)

        return count

    def _on_other_call(self, frame: FrameType) -> Any:
        if not self._is_active:
            sys.settrace(None)
            return None
        code = frame.f_code
        if self._listener.is_user_code(code):
            can_resume = code.co_flags & _CAN_RESUME and not is_cell_body(code)
            if can_resume and not code.co_code.startswith(_FIRST_RESUME, frame.f_lasti):
                self._listener.resume(frame)
            return self._trace_user_frame if self._is_active else None
        watches = self._listener.watches_in(code.co_filename)
        if watches:
            self._watches[code.co_filename] = watches
            return self._trace(frame, "call", None)
        if code.co_filename not in SHARED_FILENAMES:
            self._ignored_files.add(code.co_filename)
        return None

    @starts_uninterrupted
    def _trace_watched_frame(self, frame: FrameType, event: str, _arg: Any) -> None:
        try:
            code = frame.f_code
            if event == "return" and (
                watch := self._watches.get(code.co_filename, {}).get(code.co_name)
            ):
                watch.leave(frame)
        except BaseException as error:
            self._listener.caught(error)

    @starts_uninterrupted
    def _trace_user_frame(self, frame: FrameType, event: str, _arg: Any) -> None:
        # Returning None leaves the frame's trace function as it is.
        try:
            if self._muted_functions and frame.f_code in self._muted_functions:
                frame.f_trace = None  # A generator keeps the one that it had.
            elif event == "line":
                self._listener.line(frame, frame.f_lasti)
            elif event == "return":
                code = frame.f_code
                if not (is_cell_body(code) and code.co_code[frame.f_lasti] == _YIELD):
                    self._listener.leave(frame)
        except BaseException as error:
            self._listener.caught(error)


def _call_nothing_else(functions: Collection[CodeType]) -> bool:
    """Say whether these are plain functions that name only one another and built-ins."""
    names = {code.co_name for code in functions}.union(vars(builtins))
    return all(names.issuperset(c.co_names) and not c.co_flags & _CAN_RESUME for c in functions)


def _muted_callbacks(
    trace: _Callback,
    trace_frame: _Callback,
    offsets: frozenset[int],
    functions: tuple[CodeType, ...],
) -> tuple[_Callback, _Callback]:
    """Make stand-ins for the global and a frame's trace function that pass over hot code."""

    @starts_uninterrupted
    def on_call(frame: FrameType, event: str, arg: Any) -> Any:
        return None if frame.f_code in functions else trace(frame, event, arg)

    @starts_uninterrupted
    def on_line(frame: FrameType, event: str, arg: Any) -> Any:
        return None if frame.f_lasti in offsets else trace_frame(frame, event, arg)

    return on_call, on_line


class ProfileHook:
    """Sees no lines, but keeps modules, steps, the deferred start and the limit working."""

    sees_lines = False
    muted_cost_ns = 0

    def __init__(self, listener: Listener) -> None:
        self.calls = 0
        self._listener = listener

    @property
    def callbacks(self) -> Sequence[Callable[..., Any]]:
        return (self._profile,)

    def install(self, running: Sequence[FrameType]) -> bool:
        if sys.getprofile() is not None:
            return False
        sys.setprofile(self._profile)
        return True

    def is_installed(self) -> bool:
        return sys.getprofile() == self._profile

    def mute(self, hot: HotCode, running: Sequence[FrameType]) -> None:
        """Do nothing: with no lines, no code is ever found to be hot."""

    def unmute(self, running: Sequence[FrameType]) -> None:
        """Do nothing, as nothing is muted."""

    def remove(self) -> None:
        if self.is_installed():
            sys.setprofile(None)

    @starts_uninterrupted
    def _profile(self, frame: FrameType, event: str, _arg: Any) -> None:
        try:
            code = frame.f_code
            self.calls += 1
            if self._listener.is_user_code(code):
                self._listener.line(frame, frame.f_lasti)
            elif watch := self._listener.watches_in(code.co_filename).get(code.co_name):
                if event == "call":
                    watch.enter(frame)
                elif event == "return":
                    watch.leave(frame)
        except BaseException as error:
            self._listener.caught(error)
