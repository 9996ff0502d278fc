"""The profiling magics. They parse, run and display, and leave the rest to the API."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError
from IPython.core.magic import (
    Magics,
    cell_magic,
    line_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
)

from nbprof import clock
from nbprof.capture.process.signals import interrupts_held
from nbprof.errors import warn
from nbprof.notebook import arguments
from nbprof.notebook.reruns import Reruns
from nbprof.notebook.statements import Statements
from nbprof.notebook.transformer import BODY_FOLLOWS
from nbprof.options import Options

if TYPE_CHECKING:  # The recorder loads with the first profile, which keeps %load_ext quick.
    from nbprof.notebook.cell_recording import CellRecording, TraceRecording

_with_options_help = arguments.with_help(arguments.profiling_parser(takes_variable=False))


@magics_class
class ProfilingMagics(Magics):
    shell: Any

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._cell: CellRecording | None = None
        self._trace: TraceRecording | None = None
        self._reruns = Reruns()

    @cell_magic("gpuprofile")  # type: ignore[arg-type]
    @no_var_expand
    @_with_options_help
    def gpuprofile_cell(self, line: str, cell: str) -> Any:
        """%%gpuprofile [VAR] [options]

        Profile the cell, show the report, and store the Profile in VAR.
        """
        __tracebackhide__ = True
        with arguments.usage_errors():
            variable, options = arguments.parse_cell_line(line)
            options = arguments.with_baseline(options, self.shell.user_ns)
        if options.stack and sys.version_info >= (3, 12) and self._cell_uses_prun():
            raise UsageError("--stack cannot be combined with %%prun: both need Python's profiler")
        if cell == BODY_FOLLOWS:
            return self._record_rest_of_cell(options, variable)
        source = "\n" + self.shell.transform_cell(cell)  # The magic is line 1.
        running = self.shell.displayhook.exec_result
        number = getattr(running, "execution_count", None) or self.shell.execution_count
        filename = self.shell.compile.cache(source, number)
        return self._record(Statements(self.shell, source, filename), None, options, variable)

    @line_magic("gpuprofile")  # type: ignore[arg-type]
    @no_var_expand
    @needs_local_scope
    @_with_options_help
    def gpuprofile_line(self, line: str, local_ns: dict[str, Any] | None = None) -> Any:
        """%gpuprofile [options] STATEMENT

        Profile one statement and show the report. The Profile is nbprof.last().
        """
        __tracebackhide__ = True
        with arguments.usage_errors():
            options, statement = arguments.parse_statement_line(line)
            options = arguments.with_baseline(options, self.shell.user_ns)
        if not statement:
            raise UsageError("%gpuprofile needs a statement. For a whole cell, use %%gpuprofile.")
        statements = Statements(self.shell, self.shell.transform_cell(statement), "<gpuprofile>")
        return self._record(statements, local_ns, options, None)

    @line_magic
    @no_var_expand
    @_with_options_help
    def gputrace(self, line: str) -> None:
        """%gputrace start [options] | stop [VAR] | status

        Take one trace across several cells. The time between cells is left out.
        """
        action, _, rest = line.strip().partition(" ")
        with arguments.usage_errors():
            if action == "start":
                options = arguments.parse_options(rest)
                self._start_trace(arguments.with_baseline(options, self.shell.user_ns))
            elif action == "stop":
                self._stop_trace(arguments.parse_variable(rest))
            elif action == "status":
                print(self._trace_status())
            else:
                raise UsageError("use %gputrace start [options], stop [VAR] or status")

    def close(self) -> None:
        """Finish any recording, because nothing would be left to stop it."""
        cell = self._cell if self._cell and not self._cell.is_finished else None
        if cell or self._trace:
            warn("stopping the running trace before unloading; it will be in nbprof.last().")
        with arguments.usage_errors():
            if cell:
                cell.finish()
            if self._trace:
                self._stop_trace(None)

    def _cell_uses_prun(self) -> bool:
        info = getattr(self.shell.displayhook.exec_result, "info", None)
        return info is not None and "%%prun" in info.raw_cell.split()

    def _record_rest_of_cell(self, options: Options, variable: str | None) -> None:
        from nbprof.notebook.cell_recording import CellRecording

        with arguments.usage_errors():
            recording = CellRecording(self.shell, options, variable, self._reruns)
        if self._cell is None or self._cell.is_finished:
            self._cell = recording

    def _record(
        self,
        statements: Statements,
        local_ns: dict[str, Any] | None,
        options: Options,
        variable: str | None,
    ) -> Any:
        from nbprof.api.profiler import Profiler
        from nbprof.capture.stopping import Stopped

        __tracebackhide__ = True
        with arguments.usage_errors():
            profiler = Profiler(options)
        profiler.start(caller=sys._getframe())
        try:
            return statements.run(local_ns)
        except Stopped:
            return None
        finally:
            if variable:
                self.shell.user_ns[variable] = profiler.profile
            profiler.finish(sys.exception())

    def _start_trace(self, options: Options) -> None:
        from nbprof.api.profiler import Profiler
        from nbprof.capture.recorder import active_recorder
        from nbprof.notebook.cell_recording import TraceRecording

        if active_recorder():
            raise UsageError("a trace is already running; see %gputrace status")
        profiler = Profiler(options)
        profiler.start(caller=None)
        if profiler.recorder:
            self._trace = TraceRecording(self.shell, profiler, options)

    def _stop_trace(self, variable: str | None) -> None:
        if self._trace is None:
            raise UsageError("no trace is running; start one with %gputrace start")
        self._trace.recorder.check_can_stop()
        trace = self._trace
        try:
            with interrupts_held():
                self._trace = None
                trace.stop(variable)
        finally:
            trace.profiler.present()

    def _trace_status(self) -> str:
        from nbprof.capture.recorder import active_recorder

        recorder = active_recorder()
        if recorder is None:
            return "No trace is running."
        seconds = (clock.now_ns() - recorder.logs.start_ns) / 1e9
        return f"A recording has been running for {seconds:.1f} s. {recorder.status}"
