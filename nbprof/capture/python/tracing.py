"""The hooks for Python 3.11: `sys.settrace`, or `sys.setprofile` if a debugger has that."""

from __future__ import annotations

import dis
import sys
import threading
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from nbprof.capture.python.hook import Listener, Watch, is_cell_body

_YIELD = dis.opmap["YIELD_VALUE"]


class TraceHook:
    sees_lines = True

    def __init__(self, listener: Listener, all_threads: bool) -> None:
        self._listener = listener
        self._all_threads = all_threads
        self._active = False
        self._ignored_files: set[str] = set()
        self._watches: dict[str, dict[str, Watch]] = {}
        self._trace = self._make_global_trace()

    @property
    def callbacks(self) -> Sequence[Callable[..., Any]]:
        return self._trace, self._trace_user_frame, self._trace_watched_frame

    def install(self, running: Sequence[FrameType]) -> bool:
        if sys.gettrace() is not None:
            return False
        self._active = True
        for frame in running:
            frame.f_trace = self._trace_user_frame
        if self._all_threads and threading.gettrace() is None:
            threading.settrace(self._trace)
        sys.settrace(self._trace)
        return True

    def is_installed(self) -> bool:
        return sys.gettrace() is self._trace

    def remove(self) -> None:
        # Other threads can only unhook themselves. With nothing cached, their next call does.
        self._active = False
        self._ignored_files.clear()
        self._watches.clear()
        if self.is_installed():
            sys.settrace(None)
        if threading.gettrace() is self._trace:
            threading.settrace(None)
        frame: FrameType | None = sys._getframe()
        while frame:
            if frame.f_trace in self.callbacks:
                frame.f_trace = None
            frame = frame.f_back

    def _make_global_trace(self) -> Callable[[FrameType, str, Any], Any]:
        ignored_files, watched_files = self._ignored_files, self._watches

        # This runs for every Python call in the process: a closure is the fastest form.
        def trace(frame: FrameType, _event: str, _arg: Any) -> Any:
            code = frame.f_code
            if code.co_filename in ignored_files:
                return None
            watches = watched_files.get(code.co_filename)
            if watches is None:
                return self._on_other_call(frame)
            return self._on_watched_call(frame) if code.co_name in watches else None

        return trace

    def _on_other_call(self, frame: FrameType) -> Any:
        if not self._active:
            sys.settrace(None)
            return None
        code = frame.f_code
        resumed = frame.f_trace is not None
        if self._listener.is_user_file(code.co_filename):
            if not (resumed and is_cell_body(code)):
                self._listener.enter(code, frame.f_lineno if resumed else None)
            return self._trace_user_frame
        if watches := self._listener.watches_in(code.co_filename):
            self._watches[code.co_filename] = watches
            return self._on_watched_call(frame) if code.co_name in watches else None
        self._ignored_files.add(code.co_filename)
        return None

    def _on_watched_call(self, frame: FrameType) -> Any:
        self._watches[frame.f_code.co_filename][frame.f_code.co_name].enter(frame)
        frame.f_trace_lines = False
        return self._trace_watched_frame

    def _trace_watched_frame(self, frame: FrameType, event: str, _arg: Any) -> None:
        if event == "return" and (watches := self._watches.get(frame.f_code.co_filename)):
            watches[frame.f_code.co_name].leave(frame)

    def _trace_user_frame(self, frame: FrameType, event: str, _arg: Any) -> None:
        # Returning None leaves the frame's trace function as it is.
        if event == "line":
            self._listener.line(frame.f_code, frame.f_lineno)
        elif event == "return":
            code = frame.f_code
            if not (is_cell_body(code) and code.co_code[frame.f_lasti] == _YIELD):
                self._listener.leave(code)


class ProfileHook:
    """Sees no lines, but keeps modules, steps, the deferred start and the limit working."""

    sees_lines = False

    def __init__(self, listener: Listener) -> None:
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

    def remove(self) -> None:
        if self.is_installed():
            sys.setprofile(None)

    def _profile(self, frame: FrameType, event: str, _arg: Any) -> None:
        code = frame.f_code
        if self._listener.is_user_file(code.co_filename):
            self._listener.line(code, frame.f_lineno)
        elif watch := self._listener.watches_in(code.co_filename).get(code.co_name):
            if event == "call":
                watch.enter(frame)
            elif event == "return":
                watch.leave(frame)
