"""A recording: the processes that were traced together. A single trace is a list of one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from nbprof.errors import OptionError
from nbprof.model.notes import Note
from nbprof.model.scrubbing import scrubbed
from nbprof.model.timed import TimeRange
from nbprof.model.trace import Trace
from nbprof.model.withholding import without_unshown_origins


@dataclass(frozen=True)
class Clock:
    """How far a rank's clock ran ahead of the first rank's. None if that could not be found."""

    offset_ns: int | None = None
    error_ns: int | None = None
    """Nine in ten matching collectives end within this of each other, once it is corrected."""


@dataclass(frozen=True, eq=False)
class Process:
    trace: Trace
    clock: Clock | None = None
    """Set once the ranks are aligned, after which their traces share `origin_ns` and `wall_ns`."""
    shown: TimeRange | None = None
    """The part that `between` chose. The trace stays whole, to keep links to earlier events."""
    later: tuple[Trace, ...] = ()
    """A few steps each, from when the pace had changed, after the limit had ended `trace`."""

    @property
    def time_range(self) -> TimeRange:
        return self.shown or TimeRange(0, self.trace.wall_ns, holds_end=True)


@dataclass(frozen=True, eq=False)
class Recording:
    processes: tuple[Process, ...]
    """Never empty. Ranks are in order."""
    notes: tuple[Note, ...] = ()
    """Notes on the recording as a whole."""
    is_job: bool = False
    """Whether the processes are the ranks of a distributed job, even if there is only one."""

    @classmethod
    def of(cls, trace: Trace, later: Iterable[Trace] = ()) -> Recording:
        """Every new trace passes here, live or read, so this is where it is scrubbed."""
        first, *others = (scrubbed(without_unshown_origins(each)) for each in (trace, *later))
        return cls((Process(first, later=tuple(others)),))

    @classmethod
    def of_ranks(cls, processes: Iterable[Process], notes: Iterable[Note]) -> Recording:
        """Make a job whose clocks are not yet aligned. Each trace must know its rank."""
        ranks = (replace(process, clock=None) for process in processes)
        in_order = sorted(ranks, key=lambda each: each.trace.rank or 0)
        return cls(tuple(in_order), scrubbed(tuple(notes)), is_job=True)

    @property
    def time_range(self) -> TimeRange:
        """The part of the traces that is shown. Its start is the Profile's time 0."""
        ranges = [process.time_range for process in self.processes]
        return TimeRange(min(r.start_ns for r in ranges), max(r.end_ns for r in ranges))

    def shown_traces(self) -> list[Trace]:
        """Return each process's trace, cut to the part that is shown."""
        return [_cut(each.trace, each.shown, self.time_range) for each in self.processes]

    def between(self, start_ns: float, end_ns: float) -> Recording:
        """Show only this range of what is now shown."""
        if not start_ns <= end_ns:
            raise OptionError(f"a range cannot run from {start_ns} ns to {end_ns} ns")
        now = self.time_range
        edges_ns = [round(min(max(now.start_ns + t, 0), now.end_ns)) for t in (start_ns, end_ns)]

        def narrowed(process: Process) -> Process:
            old = process.time_range
            start, end = map(old.clip, edges_ns)
            new = TimeRange(start, end, holds_end=old.holds_end and end == old.end_ns)
            return process if new == old else replace(process, shown=new)

        return replace(self, processes=tuple(map(narrowed, self.processes)))

    def with_each_trace(self, change: Callable[[Trace], Trace]) -> Recording:
        processes = (
            replace(each, trace=change(each.trace), later=tuple(map(change, each.later)))
            for each in self.processes
        )
        return replace(self, processes=tuple(processes))

    def with_warning(self, code: str, text: str) -> Recording:
        note = scrubbed(Note(code, text, warning=True))
        return self.with_each_trace(lambda trace: replace(trace, notes=(note, *trace.notes)))


def _cut(trace: Trace, shown: TimeRange | None, of_all: TimeRange) -> Trace:
    if shown is None:
        return trace
    part = (trace.during(shown) or trace).shifted(-of_all.start_ns)
    start_ms, end_ms = shown.start_ns / 1e6, shown.end_ns / 1e6
    text = f"This is the part from {start_ms:,.3f} to {end_ms:,.3f} ms of a longer profile."
    notes = [Note("range", text)]
    if trace.line_log and trace.line_log.stacks.folded_hits.any():
        text = (
            "The full profile keeps only totals for some runs of lines. They cannot be placed in a "
            "range, so host times and runs by line are lower bounds."
        )
        notes.append(Note("runs-folded", text, warning=True))
    untraced_reason = None if part.traced.total_ns else "the range holds no traced time"
    gaps = trace.gaps
    part = part.with_gaps(
        truncated=gaps.truncated and shown.end_ns > int(trace.traced.end_ns.max(initial=0)),
        untraced_reason=gaps.untraced_reason or untraced_reason,
    )
    # Neither the devices' state at the range's edges is known, nor what was allocated before it.
    part = part.with_devices(state_before=None, state_after=None).with_memory(known_storages=None)
    if not shown.holds_end:
        part = replace(part.with_memory(segments=(), failed_allocation=None), error=None)
    return replace(
        part,
        origin_ns=trace.origin_ns + of_all.start_ns,
        wall_ns=of_all.end_ns - of_all.start_ns,
        notes=(*trace.notes, *notes),
    )
