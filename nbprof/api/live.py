"""While the code runs on after its trace: an early report, a live line, new traces."""

from __future__ import annotations

import sys
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from nbprof import clock
from nbprof.api.result import Profile
from nbprof.capture.later_trace import LATER_STEPS
from nbprof.capture.recorder import Recorder
from nbprof.errors import write
from nbprof.options import Options
from nbprof.shell import can_update_displays, is_kernel
from nbprof.tensors.allocator import read_allocator
from nbprof.units import duration, long_duration, rounded, size

if TYPE_CHECKING:
    from nbprof.model.trace import Trace

_PATIENCE_NS = 500_000_000
"""Code that ends this soon after its trace gets only the final report."""
_LINE_NS = 1_000_000_000
_MOST_LATER_TRACES, _MOST_SHARE_TRACED = 10, 0.01
_LEAST_TRACE_NS = 50_000_000


class LiveRun:
    def __init__(self, recorder: Recorder, options: Options) -> None:
        recorder.while_watching = self._tick
        self._recorder, self._run = recorder, recorder.logs.steps.run
        self._is_quiet, self._owes_a_report = options.quiet, not options.watch_only
        self._may_trace_again = options.steps is None
        self._report, self._line = _Display(), _Display()
        self._since_ns: int | None = None
        self._last = 0, 0, 0
        """The time, the steps and their total time, at the last line."""
        self._change, self._traces_asked, self._traces_told = "", 0, 0

    def clear(self) -> None:
        """Make way for the final report, which is shown anew in case the output was cleared."""
        self._recorder.while_watching = lambda: None
        self._report.clear()
        self._line.clear()

    def _tick(self) -> None:
        now_ns, logs = clock.now_ns(), self._recorder.logs
        self._since_ns = self._since_ns or self._recorder.stretch.stop_ns or logs.start_ns
        if now_ns - self._since_ns < _PATIENCE_NS or logs.stop.is_due:
            return
        if self._owes_a_report:
            self._owes_a_report = False
            self._show_the_report()
        if now_ns - self._last[0] >= _LINE_NS:
            self._trace_again_if_changed(now_ns)
            if not self._is_quiet:
                self._tell_of_later_traces()
            self._show_the_line(now_ns)

    def _profile(self, trace: Trace) -> Profile:
        from nbprof.model.recording import Recording

        return Profile(Recording.of(trace, self._recorder.later))

    def _show_the_report(self) -> None:
        """Under `%%capture` it could not be replaced, and the ranks' would be mixed up."""
        is_captured = is_kernel() and not can_update_displays()
        if self._is_quiet or is_captured:
            return
        profile = self._profile(trace := self._recorder.so_far())
        if can_update_displays():
            self._report.show({"text/plain": str(profile), "text/html": profile._repr_html_()})
        elif (trace.world_size or 1) == 1:
            write(sys.stderr, f"nbprof: the code is still running. So far:\n\n{profile}\n\n")

    def _show_the_line(self, now_ns: int) -> None:
        run, (_, earlier_steps, earlier_ns) = self._run, self._last
        total_ns = sum(row.total_ns for row in run.rows() if not row.is_traced)
        steps = sum(row.steps for row in run.rows() if not row.is_traced)
        self._last = now_ns, steps, total_ns
        if self._is_quiet or not can_update_displays():
            return
        parts = [f"Still running at {long_duration(now_ns - self._recorder.logs.start_ns)}"]
        if steps > earlier_steps:
            step_ns = (total_ns - earlier_ns) // (steps - earlier_steps) or 1
            parts += [f"step {run.steps:,}", f"{duration(step_ns)} a step"]
            parts += [f"{rounded(run.samples * 1e9 / step_ns)} samples/s"] if run.samples else []
        elif run.steps and self._recorder.stretch.sees_all_steps:
            parts.append(f"step {run.steps:,} ended {long_duration(now_ns - run.last_step_ns)} ago")
        if used := max(
            (each.allocated_bytes for each in (read_allocator() or {}).values()), default=0
        ):
            parts.append(f"{size(used)} allocated")
        self._line.show({"text/plain": f"{' · '.join(parts)}\n{self._change}".strip()})

    def _trace_again_if_changed(self, now_ns: int) -> None:
        """Judge the steps since the last trace. A wait for a core needs no trace to explain it."""
        recorder, stretch = self._recorder, self._recorder.stretch
        is_allowed = self._may_trace_again and stretch.was_cut_by_the_limit
        if not is_allowed or self._run.after_step or self._traces_asked >= _MOST_LATER_TRACES:
            return
        from nbprof.analysis.time.trends import Paces, lasting_change

        rows = self._run.rows()
        since = list(takewhile(lambda row: not row.is_traced, reversed(rows)))[::-1]
        change = lasting_change(Paces.of_watched(since))
        if change is None or change.is_from_waiting:
            return
        # Tracing a step and reading it back take about four times what stopping did for each.
        first_steps = sum(row.steps for row in takewhile(lambda row: row.is_traced, rows))
        cost_ns = _LEAST_TRACE_NS + 4 * LATER_STEPS * stretch.stopping_ns / max(first_steps, 1)
        if (self._traces_asked + 1) * cost_ns <= _MOST_SHARE_TRACED * (
            now_ns - recorder.logs.start_ns
        ):
            self._traces_asked += 1
            recorder.trace_again()

    def _tell_of_later_traces(self) -> None:
        if self._traces_told == len(self._recorder.later):
            return
        from nbprof.analysis.findings.rules.slowdown import Slowdown

        self._traces_told = len(self._recorder.later)
        process = self._profile(self._recorder.so_far())._analysis.processes[0]
        found = Slowdown.measure(process)
        self._change = found.describe(process.program).message if found else ""
        if self._change and not is_kernel():
            write(sys.stderr, f"nbprof: {self._change}\n")


class _Display:
    """An output that is replaced in place."""

    _handle: Any = None

    def show(self, data: dict[str, str]) -> None:
        from IPython.display import display

        if self._handle:
            self._handle.update(data, raw=True)
        else:
            self._handle = display(data, raw=True, display_id=True)

    def clear(self) -> None:
        if self._handle:
            self._handle.update({"text/plain": ""}, raw=True)
