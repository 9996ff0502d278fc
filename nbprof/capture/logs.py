"""What nbprof writes down by itself while the code runs. Nothing here decides anything."""

from __future__ import annotations

import threading
import time

from nbprof import clock
from nbprof.capture.lines.line_recorder import LineRecorder
from nbprof.capture.lines.signposts import SignpostLog
from nbprof.capture.lines.spans import SpanRecorder
from nbprof.capture.step_log import StepLog
from nbprof.capture.stopping import Stop
from nbprof.errors import Faults
from nbprof.model.markers import MOST_COMPILES, BatchSize, Compile, StepMark
from nbprof.model.notes import Note
from nbprof.model.roles import Role
from nbprof.options import Options, package_paths
from nbprof.source.sources import Sources


class Logs:
    """The hooks write these, and the controller and assembly read them.

    Times are on nbprof's clock. Make this on the thread that is to be recorded.
    """

    def __init__(self, options: Options) -> None:
        self.faults = Faults()
        self.notes: list[Note] = []
        self.thread = threading.get_ident()
        self.start_ns = self.end_ns = 0
        self.unix_offset_ns = time.time_ns() - clock.now_ns()
        """Adding it to a time gives Unix time."""
        self.is_tracing = False
        """Whether the framework's profiler is running. Some things are logged only then."""

        self.has_lines = not options.no_lines
        self.sources = Sources(tuple(p for name in options.include for p in package_paths(name)))
        self.main = LineRecorder(threading.get_native_id())
        self.threads = [self.main]
        self.untraced_runs = 0
        """How many runs of lines came before tracing."""
        self.muted: set[tuple[int, int | None]] = set()
        """The id and the offset of all code that has been muted. None is for a whole function."""
        self.pauses_ns: list[tuple[int, int]] = []
        """The time between cells."""
        self.displays_ns: list[tuple[int, int]] = []
        """When IPython was showing a cell's value. Assembly adds when our own magics ran."""

        self.modules = SpanRecorder()
        self.annotations = SpanRecorder()
        self.dropped_annotations = 0
        self.compiles: list[Compile] = []
        self.signposts = SignpostLog()
        self.steps = StepLog()
        self.stop = Stop(self.steps.run, self.sources, self.faults)
        self.step_marks: list[StepMark] = []
        """The calls of `nbprof.step()` while tracing."""
        self.batch_sizes: list[BatchSize] = []

        self.boundaries = 0
        self.speeds_ns = [clock.speed_ns()]
        """A machine's speed varies, so it is measured again when tracing ends."""

    @property
    def traced_entries(self) -> int:
        """How many runs of lines and spans the trace will hold."""
        runs = sum(len(each.log) for each in self.threads) // 2 - self.untraced_runs
        spans = len(self.modules) + len(self.annotations)
        marks = len(self.step_marks) + len(self.batch_sizes)
        return spans + marks + (runs if self.has_lines else 0)

    def add_compile(self, done: Compile, compiler: str) -> None:
        """Log a compile that ran on this thread."""
        if len(self.compiles) < MOST_COMPILES:
            self.compiles.append(done)
            name, end_ns = f"{compiler}: {done.function}", done.start_ns + done.duration_ns
            self.annotations.add(
                threading.get_native_id(), name, done.start_ns, end_ns, Role.COMPILE
            )

    def forget_lines_and_spans(self) -> None:
        for thread in self.threads:
            thread.clear()
        self.muted.clear()
        self.modules.clear()
        self.annotations.clear()
