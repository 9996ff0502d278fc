"""The hook for Python 3.12 and later, where library code runs at full speed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence
from types import CodeType, FrameType
from typing import Any

from nbprof.capture.lines.hook import HotCode, Listener, Watch
from nbprof.capture.lines.interrupts import starts_uninterrupted
from nbprof.source.bytecode import Positions, begins_on_its_first_line, is_cell_body

monitoring: Any = getattr(sys, "monitoring", None)

# The two ids that have no assigned use. PyTorch's stack recorder takes the profiler's.
_TOOL_IDS = (4, 3)


class MonitoringHook:
    sees_lines = True
    muted_cost_ns = 0

    def __init__(self, listener: Listener, counts_calls: bool, includes_libraries: bool) -> None:
        """`counts_calls` makes every call of a library function cost a callback."""
        self._needs_library_starts = counts_calls or includes_libraries
        self.calls = 0
        self._listener = listener
        self._tool: int | None = None
        self._after_a_start = None if counts_calls else monitoring.DISABLE
        # By id, because code objects hash slowly and equal ones can come from different cells.
        self._user_code: dict[int, CodeType] = {}
        self._watched: dict[int, tuple[CodeType, Watch]] = {}
        self._needs_start: set[int] = set()
        self._loops_within_a_line: dict[tuple[int, int], bool] = {}
        self._line_at = Positions().line_at
        self._loop: CodeType | None = None
        self._muted_offsets = frozenset[int]()
        self._muted_functions: dict[int, CodeType] = {}
        events = monitoring.events
        self._of_user_code = events.LINE | events.JUMP | events.PY_RETURN | events.PY_YIELD
        self._handlers: dict[int, Callable[..., Any]] = {
            events.PY_START: self._on_start,
            events.PY_RESUME: self._on_resume,
            events.PY_THROW: self._on_throw,
            events.LINE: self._on_line,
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
            self._follow(frame.f_code)
        events = monitoring.events
        everywhere = events.PY_START | events.PY_RESUME | events.PY_THROW | events.PY_UNWIND
        monitoring.set_events(self._tool, everywhere)
        if self._needs_library_starts:
            monitoring.restart_events()  # An earlier recording turned the starts off.
        return True

    def is_installed(self) -> bool:
        return self._tool is not None

    def mute(self, hot: HotCode, running: Sequence[FrameType]) -> None:
        self._loop, self._muted_offsets = hot.owner.f_code, hot.offsets
        self._muted_functions |= {id(code): code for code in hot.functions}
        self._set_local_events(hot.functions, 0)

    def unmute(self, running: Sequence[FrameType]) -> None:
        loops = [self._loop] if self._loop and self._muted_offsets else []
        self._set_local_events(loops, 0)  # Turning events off and on undoes DISABLE.
        muted, self._loop = self._muted_functions, None
        # A start cannot be turned on again, so code that needs one stays muted.
        self._muted_functions = {key: muted.pop(key) for key in self._needs_start & muted.keys()}
        self._set_local_events([*loops, *muted.values()], self._of_user_code)

    def remove(self) -> None:
        if self._tool is None:
            return
        self._stop_all_events()
        tool, self._tool = self._tool, None
        for event in self._handlers:
            monitoring.register_callback(tool, event, None)
        monitoring.free_tool_id(tool)

    def _stop_all_events(self) -> None:
        # Only a change of local events forgets a disabled start, so muted code needs one too.
        self._needs_start.clear()
        self.unmute(())
        monitoring.set_events(self._tool, 0)
        user_code, watched, self._user_code, self._watched = self._user_code, self._watched, {}, {}
        self._set_local_events([*user_code.values(), *(code for code, _ in watched.values())], 0)

    def _set_local_events(self, codes: Collection[CodeType], events: int) -> None:
        for code in codes:
            if (tool := self._tool) is not None:  # Another thread may have removed the hook.
                monitoring.set_local_events(tool, code, events)

    def _follow(self, code: CodeType) -> None:
        self._user_code[id(code)] = code
        self._set_local_events([code], self._of_user_code)
        # Python 3.13 gives no event for a line that a function begins on, once its start is off.
        if sys.version_info >= (3, 13) and begins_on_its_first_line(code):
            self._needs_start.add(id(code))

    def _is_user_code(self, code: CodeType) -> bool:
        if id(code) not in self._user_code and self._listener.is_user_code(code):
            self._follow(code)
        return id(code) in self._user_code

    def _is_reported(self, code: CodeType) -> bool:
        return id(code) in self._user_code and id(code) not in self._muted_functions

    @starts_uninterrupted
    def _on_start(self, code: CodeType, _offset: int) -> object:
        try:
            if watched := self._watched.get(id(code)):
                watched[1].enter(sys._getframe(1))
                return None
            self.calls += 1
            if self._is_user_code(code):  # A call of the user's shows in its first line.
                if id(code) in self._needs_start and self._is_reported(code):
                    return None
            else:
                watch = self._listener.watches_in(code.co_filename).get(code.co_name)
                if watch is not None:
                    self._watched[id(code)] = code, watch
                    self._set_local_events([code], monitoring.events.PY_RETURN)
                    watch.enter(sys._getframe(1))
                    return None
            return self._after_a_start
        except BaseException as error:
            self._listener.caught(error)
        return None

    @starts_uninterrupted
    def _on_resume(self, code: CodeType, _offset: int) -> object:
        try:
            self.calls += 1
            if not (self._is_user_code(code) and self._is_reported(code)):
                return self._after_a_start
            if not is_cell_body(code):
                self._listener.resume(sys._getframe(1))
        except BaseException as error:
            self._listener.caught(error)
        return None

    @starts_uninterrupted
    def _on_throw(self, code: CodeType, _offset: int, _error: BaseException) -> None:
        try:
            if self._is_reported(code) and not is_cell_body(code):
                self._listener.resume(sys._getframe(1))
        except BaseException as error:
            self._listener.caught(error)

    @starts_uninterrupted
    def _on_line(self, code: CodeType, _line: int) -> object:
        try:
            frame = sys._getframe(1)
            if code is self._loop and frame.f_lasti in self._muted_offsets:
                return monitoring.DISABLE
            self._listener.line(frame, frame.f_lasti)
        except BaseException as error:
            self._listener.caught(error)
        return None

    @starts_uninterrupted
    def _on_jump(self, code: CodeType, source: int, target: int) -> object:
        """Report a loop within one line, such as a comprehension, which fires no line events."""
        try:
            is_a_loop = self._loops_within_a_line.get((id(code), source))
            if is_a_loop is None:
                line_at = self._line_at
                is_a_loop = target < source and line_at(code, source) == line_at(code, target)
                self._loops_within_a_line[id(code), source] = is_a_loop
            if not is_a_loop or (code is self._loop and target in self._muted_offsets):
                return monitoring.DISABLE
            self._listener.line(sys._getframe(1), target)
        except BaseException as error:
            self._listener.caught(error)
        return None

    @starts_uninterrupted
    def _on_yield(self, code: CodeType, _offset: int, _value: object) -> None:
        try:
            if not is_cell_body(code):
                self._listener.leave(sys._getframe(1))
        except BaseException as error:
            self._listener.caught(error)

    @starts_uninterrupted
    def _on_end(self, code: CodeType, _offset: int, _result: object) -> None:
        try:
            if watched := self._watched.get(id(code)):
                watched[1].leave(sys._getframe(1))
            elif self._is_reported(code):
                self._listener.leave(sys._getframe(1))
        except BaseException as error:
            self._listener.caught(error)
