"""Follows the running code: logs its lines and module calls, and offers checkpoints."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import CodeType, FrameType

from nbprof import clock
from nbprof.capture import user_code
from nbprof.capture.hooks.listener import Hook, Watch
from nbprof.capture.hooks.monitoring import MonitoringHook, monitoring
from nbprof.capture.hooks.tracing import ProfileHook, TraceHook
from nbprof.capture.line_recorder import LineRecorder
from nbprof.capture.span_recorder import SpanRecorder
from nbprof.gpu import driver
from nbprof.gpu.history import HISTORY
from nbprof.model.notes import Note
from nbprof.model.origin import Origin
from nbprof.options import Options

_FOLD_AT_LENGTH = 1 << 20


class _PerThread(threading.local):
    recorder: LineRecorder | None = None


class Tracker:
    """The listener of whichever hook this interpreter allows.

    At a boundary (a line, a watched call, a new file while tracing) that comes at or after
    `checkpoint_due_ns`, it calls `checkpoint`, which must not raise.
    """

    def __init__(self, options: Options, checkpoint: Callable[[], None]) -> None:
        self.main = LineRecorder(threading.get_native_id())
        self.recorders = [self.main]
        self.modules = SpanRecorder()
        self.annotations = SpanRecorder()
        self.notes: list[Note] = []
        self.hook: Hook | None = None
        self.logs_lines = not options.no_lines
        self.start_ns = 0
        self.checkpoint_due_ns = 0
        self.boundaries = 0
        self.traced_from_ns: int | None = None
        self.left_user_code_ns: int | None = None
        """When the user's code last returned, unless the hook stopped watching before the end."""
        self._checkpoint = checkpoint
        self._all_threads = options.threads
        self._has_driver = driver.is_installed()
        self._process = os.getpid()
        self._is_stopped = False
        self._thread = _PerThread()
        self._thread.recorder = self.main
        self._is_user_file: dict[str, bool] = {}
        self._watches: Mapping[tuple[str, str], Watch] = {}
        self._watches_by_file: dict[str, dict[str, Watch]] = {}

    def start(self, watches: Mapping[tuple[str, str], Watch], caller: FrameType | None) -> None:
        """`watches` is keyed by (end of path, name). `caller`, if any, is on a line that counts."""
        self._watches = watches
        if caller is not None and caller.f_globals.get("__name__") == "__main__":
            self._is_user_file[caller.f_code.co_filename] = True  # Even under `python -c`.
        running = [f for f in _frames_outermost_first() if self._classify(f.f_code.co_filename)]
        self.hook = next((hook for hook in self._possible_hooks() if hook.install(running)), None)
        self._note_missing_hook()
        for frame in running:
            self.main.enter(frame.f_code)
        self.start_ns = clock.now_ns()
        if self.logs_lines and caller is not None and running:
            self.main.line(running[-1].f_code, running[-1].f_lineno, self.start_ns)

    def stop(self, is_final: bool) -> None:
        """Unhook and close the logs. Only the first call counts."""
        hook, self.hook = self.hook, None
        now_ns = clock.now_ns()
        lost_hook = hook is not None and not hook.is_installed()
        if hook:
            hook.remove()
        if self._is_stopped:
            return
        self._look_at_driver()
        self._is_stopped, self._all_threads, self._thread = True, False, _PerThread()
        if lost_hook or not is_final or self.main.is_inside_a_line:
            self.left_user_code_ns = None
        for recorder in self.recorders:
            recorder.pause(recorder.log[-2] if lost_hook and recorder.log else now_ns)
        self.modules.close_all(now_ns)
        self.annotations.close_all(now_ns)
        if lost_hook and self.logs_lines:
            text = "A debugger or an interrupt ended line tracing early; later work has no line."
            self.notes.append(Note(text, warning=True))

    def this_thread(self) -> LineRecorder | None:
        """The calling thread's recorder, if the thread is being followed."""
        return self._thread.recorder or self._add_thread()

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Charge nbprof's own slow work to no line."""
        self.main.pause(clock.now_ns())
        try:
            yield
        finally:
            if not self._is_stopped:
                self.main.resume(clock.now_ns())

    def clear(self) -> None:
        for recorder in self.recorders:
            recorder.clear()
        self.modules.clear()
        self.annotations.clear()

    def boundary(self, at_once: bool = False) -> None:
        self.boundaries += 1
        if at_once or clock.now_ns() >= self.checkpoint_due_ns:
            self._look_at_driver()
            self._checkpoint()

    def is_user_file(self, filename: str) -> bool:
        is_users = self._is_user_file.get(filename)
        if is_users is None:
            is_users = self._classify(filename)
            if self.traced_from_ns is not None:
                self.boundary()  # A long import has no other.
        return is_users

    def watches_in(self, filename: str) -> dict[str, Watch]:
        watches = self._watches_by_file.get(filename)
        if watches is None:
            path = filename.replace("\\", "/")
            watches = self._watches_by_file[filename] = {
                name: watch for (end, name), watch in self._watches.items() if path.endswith(end)
            }
        return watches

    def enter(self, code: CodeType, resumed_line: int | None) -> None:
        if self.logs_lines and (recorder := self.this_thread()):
            recorder.enter(code)
            if resumed_line is not None:
                recorder.line(code, resumed_line, clock.now_ns(), is_hit=False)

    def line(self, code: CodeType, line: int) -> None:
        now_ns = clock.now_ns()
        self.boundaries += 1
        if now_ns >= self.checkpoint_due_ns or self.main.is_on_a_new_line:
            self._look_at_driver()
            self.main.is_on_a_new_line = False
            self._checkpoint()
            self._fold_if_long()
            now_ns = clock.now_ns()
        if self.logs_lines and (recorder := self._thread.recorder or self._add_thread()):
            recorder.line(code, line, now_ns)

    def leave(self, code: CodeType) -> None:
        if self.logs_lines and (recorder := self._thread.recorder):
            now_ns = self.left_user_code_ns = clock.now_ns()
            if now_ns >= self.checkpoint_due_ns or self.main.is_on_a_new_line:
                self._look_at_driver()
            recorder.leave(code, now_ns)

    def _look_at_driver(self) -> None:
        """After a line that was slow or new, which are the ones that set up CUDA."""
        # In a forked child, a lock of the driver's may be held for good.
        can_ask = self._has_driver and os.getpid() == self._process
        if can_ask and (recorder := self._thread.recorder):
            HISTORY.look(lambda origin: _on_current_line(origin, recorder))

    def _classify(self, filename: str) -> bool:
        if filename not in self._is_user_file:
            self._is_user_file[filename] = user_code.is_user_file(filename)
        return self._is_user_file[filename]

    def _add_thread(self) -> LineRecorder | None:
        if not self._all_threads:
            return None
        recorder = self._thread.recorder = LineRecorder(threading.get_native_id())
        self.recorders.append(recorder)
        return recorder

    def _fold_if_long(self) -> None:
        recorder = self._thread.recorder
        if recorder and len(recorder.log) >= _FOLD_AT_LENGTH:
            recorder.pause(clock.now_ns())
            recorder.fold(self.traced_from_ns)

    def _possible_hooks(self) -> list[Hook]:
        if monitoring:
            return [MonitoringHook(self), ProfileHook(self)]
        return [TraceHook(self, self._all_threads), ProfileHook(self)]

    def _note_missing_hook(self) -> None:
        if self.hook is None:
            text = (
                "Other tools hold all of Python's tracing hooks, so there are no lines, modules "
                "or optimizer steps, and the trace could neither start late nor be limited."
            )
        elif self.logs_lines and not self.hook.sees_lines:
            text = "A debugger or coverage tool holds Python's line hook, so there are no lines."
        else:
            return
        self.logs_lines = False
        self.notes.append(Note(text, warning=True))


def _on_current_line(origin: Origin, recorder: LineRecorder) -> Origin:
    if not recorder.is_inside_a_line:
        return origin
    _, filename, line = recorder.stacks[recorder.stack]
    file = user_code.describe(filename)
    line = file.editor_line(line)
    return Origin(origin.cell, file.source(line).strip(), file.name, line)


def _frames_outermost_first() -> list[FrameType]:
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]
