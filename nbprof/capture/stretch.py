"""Which part of a recording was traced, and why that part."""

from __future__ import annotations

from dataclasses import dataclass, field

from nbprof.capture.overhead import HookCounts
from nbprof.capture.process.scheduler import HostSampler
from nbprof.model.notes import Note
from nbprof.options import Options


@dataclass
class TracedStretch:
    """The controller fills this in as it decides, for assembly and the live report.

    Times are on nbprof's clock. Each reason is a clause that follows "because".
    """

    options: Options
    has_begun: bool = False
    start_ns: int = 0
    stop_ns: int = 0
    """Host events after this are nbprof's own."""
    stopping_ns: int = 0
    """How long the profiler took to stop."""
    waited_for: str = "as soon as that was safe"
    """When tracing began, in words, for where that was late."""
    untraced_reason: str | None = None
    """Why nothing was traced."""
    cut_reason: str | None = None
    """Why tracing ended before the recording did."""
    was_cut_by_the_limit: bool = False
    sees_all_steps: bool = True
    """Whether those after the trace can be seen too."""
    on_gpu: bool = False
    has_a_context: bool = False
    """Whether any GPU had one at the end."""
    missed_gpu_work: bool = False
    """Whether a context appeared while tracing had yet to begin, and may have run work."""
    untraced_threads_cpu_ns: int | None = None
    """None if every thread was traced."""
    host: HostSampler | None = None
    hook: HookCounts = field(default_factory=HookCounts)
    notes: list[Note] = field(default_factory=list)
    """What the back ends have to say."""
