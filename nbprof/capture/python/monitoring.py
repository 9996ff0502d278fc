"""The hook for Python 3.12 and later, where library code runs at full speed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import Any

from nbprof.capture.python.hook import Listener, Watch, is_cell_body

monitoring: Any = getattr(sys, "monitoring", None)

# The two ids that have no assigned use. PyTorch's stack recorder takes the profiler's.
_TOOL_IDS = (4, 3)


class MonitoringHook:
    sees_lines = True

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._tool: int | None = None
        # By id, because code objects hash slowly and equal ones can come from different cells.
        self._user_code: dict[int, CodeType] = {}
        self._watched: dict[int, tuple[CodeType, Watch]] = {}
        self._one_line_loops: dict[tuple[int, int], int] = {}
        events = monitoring.events
        self._handlers: dict[int, Callable[..., Any]] = {
            events.PY_START: self._on_start,
            events.PY_RESUME: self._on_resume,
            events.PY_THROW: self._on_throw,
            events.LINE: listener.line,
            events.JUMP: self._on_jump,
            events.PY_YIELD: self._on_yield,
            events.PY_RETURN: self._on_end,
            events.PY_UNWIND: self._on_end,
        }

    @property
    def callbacks(self) -> Sequence[Callable[..., Any]]:
        return list(self._handlers.values())

    def install(self, running: Sequence[FrameType]) -> bool:
        self._tool = next((id for id in _TOOL_IDS if monitoring.get_tool(id) is None), None)
        if self._tool is None:
            return False
        monitoring.use_tool_id(self._tool, "nbprof")
        for event, handler in self._handlers.items():
            monitoring.register_callback(self._tool, event, handler)
        for frame in running:
            self._follow_lines(frame.f_code)
        events = monitoring.events
        everywhere = events.PY_START | events.PY_RESUME | events.PY_THROW | events.PY_UNWIND
        monitoring.set_events(self._tool, everywhere)
        return True

    def is_installed(self) -> bool:
        return self._tool is not None

    def remove(self) -> None:
        tool, self._tool = self._tool, None
        if tool is None:
            return
        monitoring.set_events(tool, 0)
        for code in [*self._user_code.values(), *(code for code, _ in self._watched.values())]:
            monitoring.set_local_events(tool, code, 0)
        for event in self._handlers:
            monitoring.register_callback(tool, event, None)
        monitoring.free_tool_id(tool)
        self._user_code.clear()
        self._watched.clear()

    def _follow_lines(self, code: CodeType) -> None:
        events = monitoring.events
        self._user_code[id(code)] = code
        self._set_local_events(code, events.LINE | events.JUMP | events.PY_RETURN | events.PY_YIELD)

    def _set_local_events(self, code: CodeType, events: int) -> None:
        if self._tool is not None:  # The listener may have removed the hook just now.
            monitoring.set_local_events(self._tool, code, events)

    def _is_user_code(self, code: CodeType) -> bool:
        if id(code) in self._user_code:
            return True
        if is_users := self._listener.is_user_file(code.co_filename):
            self._follow_lines(code)
        return is_users

    def _on_start(self, code: CodeType, _offset: int) -> object:
        if watched := self._watched.get(id(code)):
            watched[1].enter(sys._getframe(1))
        elif self._is_user_code(code):
            self._listener.enter(code, None)
        elif watch := self._listener.watches_in(code.co_filename).get(code.co_name):
            self._watched[id(code)] = code, watch
            self._set_local_events(code, monitoring.events.PY_RETURN)
            watch.enter(sys._getframe(1))
        else:
            return monitoring.DISABLE
        return None

    def _on_resume(self, code: CodeType, _offset: int) -> object:
        if not self._is_user_code(code):
            return monitoring.DISABLE
        if not is_cell_body(code):
            self._listener.enter(code, sys._getframe(1).f_lineno)
        return None

    def _on_throw(self, code: CodeType, _offset: int, _error: BaseException) -> None:
        if id(code) in self._user_code and not is_cell_body(code):
            self._listener.enter(code, sys._getframe(1).f_lineno)

    def _on_jump(self, code: CodeType, source: int, target: int) -> object:
        """A loop within one line, such as a comprehension, fires no line events of its own."""
        line = self._one_line_loops.get((id(code), source))
        if line is None:
            line = _line_at(code, source) if target < source else None
            if line is None or line != _line_at(code, target):
                return monitoring.DISABLE
            self._one_line_loops[id(code), source] = line
        self._listener.line(code, line)
        return None

    def _on_yield(self, code: CodeType, _offset: int, _value: object) -> None:
        if not is_cell_body(code):
            self._listener.leave(code)

    def _on_end(self, code: CodeType, _offset: int, _result: object) -> None:
        if watched := self._watched.get(id(code)):
            watched[1].leave(sys._getframe(1))
        elif id(code) in self._user_code:
            self._listener.leave(code)


def _line_at(code: CodeType, offset: int) -> int | None:
    return next((line for start, end, line in code.co_lines() if start <= offset < end), None)
