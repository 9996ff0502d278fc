"""Recordings that follow the notebook's cells: one that ends with its cell, one that spans many."""

from __future__ import annotations

import threading
from contextlib import ExitStack
from traceback import walk_stack
from typing import Any

from IPython.display import display

from nbprof.api.profiler import Profiler
from nbprof.capture.process.signals import interrupts_held
from nbprof.capture.stopping import Stopped
from nbprof.errors import fault_warned, warn
from nbprof.notebook.reruns import Reruns
from nbprof.options import Options
from nbprof.patching import set_attribute


class CellRecording:
    """Starts now, and finishes when the running cell does."""

    def __init__(self, shell: Any, options: Options, variable: str | None, reruns: Reruns) -> None:
        self.is_finished = False
        self._reruns, self._options = reruns, options
        self._shell, self._variable = shell, variable
        self._thread = threading.current_thread()
        self._cell = shell.displayhook.exec_result
        # A silent execution fires only the event that every execution does.
        is_silent = self._cell is not None and self._cell.info.silent
        self._event = "post_execute" if is_silent else "post_run_cell"
        self._profiler = Profiler(options)
        with interrupts_held():
            self._quiet_stop = _QuietStop(shell, options)
            shell.events.register(self._event, self._after_cell)
            shell.events.register("pre_execute", self._before_next_cell)
        self._profiler.start(caller=None)
        if recorder := self._profiler.recorder:
            recorder.end_with_cell()

    def finish(self, error: BaseException | None = None) -> None:
        if self._profiler.recorder:
            self._profiler.recorder.check_can_stop()
        try:
            with interrupts_held():
                self.is_finished, self._cell = True, None
                self._quiet_stop.close()
                self._shell.events.unregister(self._event, self._after_cell)
                self._shell.events.unregister("pre_execute", self._before_next_cell)
                if self._variable:
                    self._shell.user_ns[self._variable] = self._profiler.profile
                self._profiler.stop(error, at_last_line=True)
        finally:
            self._profiler.present()

    def _before_next_cell(self) -> None:
        """An interrupt can make IPython skip the end of the cell, or cut our part of it short."""
        is_nested = any(frame.f_code.co_name == "run_code" for frame, _ in walk_stack(None))
        if not (self.is_finished or is_nested) and threading.current_thread() is self._thread:
            warn("finishing the profile of the last cell, which an interrupt left running.")
            self.finish()

    def _after_cell(self, result: Any = None) -> None:
        if self.is_finished or threading.current_thread() is not self._thread:
            return
        if not _is_end_of(self._cell, result):
            return
        _forgive_stop(result)
        try:
            self.finish(result.error_in_exec if result else None)
            if result is not None:
                self._compare_with_last_run(result)
        except KeyboardInterrupt as interrupt:
            if not self.is_finished:
                self.finish()
            warn("interrupted, after finishing the profile, which is in nbprof.last().")
            if result is not None and result.success:
                result.error_in_exec = interrupt.with_traceback(None)  # Stops Run All.

    def _compare_with_last_run(self, result: Any) -> None:
        if self._options.quiet or not result.success:
            self._reruns.forget(result.info)
            return
        with fault_warned("compare with the cell's last run"):
            remark = self._reruns.remark(result.info, self._profiler.profile)
            if remark and not self._options.against:
                display({"text/plain": remark}, raw=True)


class TraceRecording:
    """Runs from `%gputrace start` until it is told to stop, pausing between cells."""

    def __init__(self, shell: Any, profiler: Profiler, options: Options) -> None:
        assert profiler.recorder
        self._quiet_stop = _QuietStop(shell, options)
        self.profiler, self.recorder = profiler, profiler.recorder
        self._shell = shell
        self._cell_depth = 1
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    def stop(self, variable: str | None) -> None:
        self.recorder.check_can_stop()
        self._quiet_stop.close()
        self._shell.events.unregister("pre_run_cell", self._before_cell)
        self._shell.events.unregister("post_run_cell", self._after_cell)
        if variable:
            self._shell.user_ns[variable] = self.profiler.profile
        self.profiler.stop()

    def _before_cell(self, _info: Any) -> None:
        if self.recorder.is_on_this_thread:
            self._cell_depth += 1
            self.recorder.resume()

    def _after_cell(self, result: Any) -> None:
        was_empty = result is not None and not result.info.raw_cell.strip()  # No pre_run_cell.
        if _forgive_stop(result):
            self.recorder.logs.stop.is_due = False  # Later cells run as usual.
        if self.recorder.is_on_this_thread and not was_empty:
            self._cell_depth = max(0, self._cell_depth - 1)
            if not self._cell_depth:
                self.recorder.pause()


class _QuietStop:
    """Keeps IPython from printing a traceback when --stop ends a cell."""

    def __init__(self, shell: Any, options: Options) -> None:
        self._undo = ExitStack()
        if options.stop:
            others, handle_others = shell.custom_exceptions, shell.CustomTB

            def handle(kind: type, *args: Any, **kwargs: Any) -> Any:
                return [] if kind is Stopped else handle_others(kind, *args, **kwargs)

            set_attribute(self._undo, shell, "custom_exceptions", (*others, Stopped))
            set_attribute(self._undo, shell, "CustomTB", handle)

    def close(self) -> None:
        self._undo.close()


def _forgive_stop(result: Any) -> bool:
    """Make a cell that --stop ended a success, so that Run All goes on."""
    if was_stopped := isinstance(getattr(result, "error_in_exec", None), Stopped):
        result.error_in_exec = None
    return was_stopped


def _is_end_of(cell: Any, result: Any) -> bool:
    """Whether `result` ends `cell`, and not a cell that it ran, as `%%capture` does."""
    if cell is None or result is None or result is cell:
        return True
    # An interrupt can make IPython report the cell with a fresh result.
    return bool(result.info.raw_cell == cell.info.raw_cell)
