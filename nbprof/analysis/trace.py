"""The analysis of one trace. Each part is computed when it is first asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from nbprof.analysis.core.coverage import Coverage, LaunchRecords, launch_records
from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.core.links import Links, link
from nbprof.analysis.core.names import collective_rows, is_named
from nbprof.analysis.core.nesting import Nesting
from nbprof.analysis.efficiency.calls import ModelledWork, modelled_work
from nbprof.analysis.efficiency.work import Workload
from nbprof.analysis.findings.program import Program
from nbprof.analysis.memory.history import MemoryHistory, MemoryRow, memory_histories, memory_rows
from nbprof.analysis.memory.peak import MemoryPeak, PeakRow, bytes_by_category
from nbprof.analysis.replay.dependencies import Dependencies, find_dependencies
from nbprof.analysis.tables.attribution import Attribution, LineRow
from nbprof.analysis.tables.collectives import CollectiveCalls, collective_calls
from nbprof.analysis.tables.device_usage import UsageRow, usage_rows
from nbprof.analysis.tables.functions import Functions
from nbprof.analysis.tables.inference import Inference, inference_of
from nbprof.analysis.tables.loader import Loader, loader_of
from nbprof.analysis.time.account import Account, Breakdown, busy_pieces
from nbprof.analysis.time.activity import Activity, device_activity, process_activity
from nbprof.analysis.time.backlog import backlog_end_ns
from nbprof.analysis.time.causes import Cause
from nbprof.analysis.time.course import Course, Pace
from nbprof.analysis.time.generation import Tokens, find_tokens
from nbprof.analysis.time.idle import host_pieces, idle_pieces
from nbprof.analysis.time.overhead import overhead_within, with_stalls
from nbprof.analysis.time.phases import Phases
from nbprof.analysis.time.steps import StepRow, find_steps
from nbprof.analysis.time.window import LeftOut, Window, active_time, find_window
from nbprof.model.columns import NONE, Ints, sum_by
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.markers import Compile, Signpost
from nbprof.model.notes import Note
from nbprof.model.roles import Role
from nbprof.model.trace import Overhead, Trace


class TraceAnalysis:
    """All that does not depend on the window."""

    def __init__(self, trace: Trace, later: Sequence[Trace] = ()) -> None:
        self.trace, self.events = trace, trace.events
        self.later = list(map(TraceAnalysis, later))

    @property
    def whole(self) -> TraceAnalysis:
        """The analysis of the whole trace, of which this may be a range."""
        return self

    @property
    def is_partial(self) -> bool:
        """Whether the code may have gone on to do what is not here."""
        return bool(
            self.trace.gaps.truncated or self.trace.error or self.whole.trace is not self.trace
        )

    @cached_property
    def links(self) -> Links:
        return link(self.trace)

    @cached_property
    def host(self) -> HostEvents:
        return HostEvents(self.trace, self.links)

    @cached_property
    def launches(self) -> LaunchRecords:
        return launch_records(self.trace, self.links)

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage.of(self.trace, self.launches)

    @property
    def on_gpu(self) -> bool:
        """Whether a GPU was in use, even if its work was not recorded."""
        return self.coverage.status != "none"

    @property
    def is_captured(self) -> bool:
        return not self.trace.gaps.untraced_reason and self.coverage.status != "missing"

    @cached_property
    def program(self) -> Program:
        return Program.of(self.trace, self.host, generates=len(self.tokens) > 0)

    @cached_property
    def collectives(self) -> Ints:
        return collective_rows(self.trace)

    @cached_property
    def collective_calls(self) -> CollectiveCalls:
        return collective_calls(self.trace, self.collectives)

    def exposed_ns(self, spans: Intervals) -> Ints:
        """Find each collective's time within the spans that did not overlap with compute."""
        events, rows = self.events, self.collectives
        exposed_ns = np.zeros(len(events), np.int64)
        for account in self.accounts.values():
            part = account.take(account.has(Cause.COMMUNICATION))
            exposed_ns += sum_by(
                part.work, spans.covered_within(part.start_ns, part.end_ns), len(events)
            )
        # gloo's run on the host. Of those that overlap, the one that began first has the time.
        gloo = rows[~events.on_device[rows]]
        end_ns = np.maximum.accumulate(events.end_ns[gloo])
        start_ns = np.maximum(events.start_ns[gloo], np.append(0, end_ns)[:-1])
        exposed_ns[gloo] = self.activity.exposed.intersection(spans).covered_within(
            start_ns, end_ns
        )
        return exposed_ns[rows]

    @cached_property
    def devices(self) -> dict[int, Activity]:
        """Compute the activity of each device that did work, by its index."""
        device = self.trace.device_column()
        return {
            i: device_activity(self.events, device == i, self.collectives) for i in self._indices
        }

    @property
    def _indices(self) -> list[int]:
        used = np.flatnonzero(np.bincount(self.events.lane[self.events.on_device]))
        return sorted({self.trace.lanes[lane].device or 0 for lane in used})

    @cached_property
    def activity(self) -> Activity:
        devices, dispatching = self.devices.values(), self.host.dispatching
        return process_activity(self.events, devices, dispatching, self.collectives)

    @cached_property
    def accounted_devices(self) -> list[int]:
        """List the devices in the account. One that was only copied to or from is left out."""
        used = np.unique(self.trace.device_column()[self.events.is_a(Kind.KERNEL)]).tolist()
        return [index for index in self.devices if index in used] or list(self.devices)

    @property
    def device_count(self) -> int:
        return len(self.accounted_devices) or 1

    @cached_property
    def accounts(self) -> dict[int, Account]:
        """Account for each device's time, or with no GPU work for the host's, under NONE."""
        trace, events, device = self.trace, self.events, self.trace.device_column()
        return {
            index: Account.concatenate(
                [
                    idle_pieces(trace, self.host, index, work, self.launches.lost),
                    busy_pieces(events, self.links, index, work, self.collectives),
                ]
            )
            for index in self.devices
            for work in [(device == index) & events.on_device]
        } or {NONE: host_pieces(trace, self.host)}

    @cached_property
    def account(self) -> Account:
        parts = [self.accounts[index] for index in self.accounted_devices or [NONE]]
        return Account.concatenate(parts) if parts[1:] else parts[0]

    @cached_property
    def host_account(self) -> Account:
        """Account for the host's own time, whatever the GPU was doing."""
        return host_pieces(self.trace, self.host, on_gpu=True) if self.devices else self.account

    def breakdown_of(self, spans: Intervals) -> Breakdown:
        return self.account.breakdown(spans, self.device_count)

    def overhead_within(self, spans: Intervals) -> Overhead | None:
        return overhead_within(self.trace, self.host, spans)

    @property
    def overhead(self) -> Overhead | None:
        return with_stalls(self._spread_overhead, self.trace, self.host)

    @property
    def _spread_overhead(self) -> Overhead | None:
        return self.trace.overhead

    @cached_property
    def steps(self) -> list[StepRow]:
        return find_steps(self.trace, self.host, self.tokens, self.launches.lost, self._cut_steps)

    @property
    def _cut_steps(self) -> Intervals:
        """Find when the host was in steps that lie partly outside a range."""
        return Intervals.union([], [])

    @cached_property
    def course(self) -> Course:
        return Course(self.trace, self.steps, generates=len(self.tokens) > 0)

    @property
    def pace(self) -> list[Pace]:
        return self.course.pace

    @cached_property
    def tokens(self) -> Tokens:
        return find_tokens(self.trace, self.host)

    @cached_property
    def inference(self) -> Inference | None:
        return inference_of(self.trace, self.host, self.tokens)

    @cached_property
    def loader(self) -> Loader | None:
        return loader_of(self.trace, self.host)

    @cached_property
    def phases(self) -> Phases:
        return Phases(self.trace, self.links, self.host, self.steps, self.tokens)

    @cached_property
    def annotations(self) -> Nesting:
        """Where the user has given a built-in span's name to an annotation, only that is kept."""
        events = self.events
        is_kept = (events.role == NONE) | is_named(self.trace, events.name, self.built_in_spans)
        return Nesting(events, Kind.ANNOTATION, is_kept & ~events.has(Role.PROFILER_STEP))

    @cached_property
    def built_in_spans(self) -> set[str]:
        """Name the annotations that a framework or nbprof made, and the user did not."""
        rows, events = self.events.rows(Kind.ANNOTATION), self.events
        built_in, users = (
            {self.trace.strings[name] for name in np.unique(events.name[rows[chosen]]).tolist()}
            for chosen in (events.role[rows] != NONE, events.role[rows] == NONE)
        )
        return built_in - users

    @cached_property
    def functions(self) -> Functions:
        return Functions(self.trace, self.host)

    @cached_property
    def active(self) -> Intervals:
        return active_time(self.trace, self.host)

    def choose_window(self) -> Window:
        backlog = self.trace.traced.within(0, backlog_end_ns(self.trace, self.host))
        return find_window(self.trace, self.active, self.steps, self._at_the_edges(backlog))

    def _at_the_edges(self, backlog: Intervals) -> dict[LeftOut, Intervals]:
        return {LeftOut.BACKLOG: backlog}

    @cached_property
    def attribution(self) -> Attribution:
        return Attribution(self.trace, self.links, self.modelled)

    @cached_property
    def modelled(self) -> ModelledWork:
        return modelled_work(self.trace, self.links, self.accounted_devices, self.on_gpu)

    @cached_property
    def work(self) -> Workload:
        """Sum the modelled work, against all the GPU's work or else all the operators' time."""
        events, total = self.events, self.modelled.calls.work.sum(axis=0).tolist()
        all_ns = events.duration_ns[events.on_device] if self.on_gpu else self.modelled.own_ns
        return Workload(*total)._replace(all_ns=int(all_ns.sum()))

    @cached_property
    def dependencies(self) -> Dependencies:
        return find_dependencies(self.trace, self.host)

    @cached_property
    def lines(self) -> list[LineRow]:
        return self.attribution.lines(
            self.account if self.devices else None,
            self.device_count,
            self.memory_histories,
            self._moved_to_callers_ns(self.account),
        )

    def lines_within(self, on_host: Intervals, elapsed: Intervals) -> list[LineRow]:
        """Count what the host did in the first spans, and the idle time in the second."""
        if self.trace.line_log is None:
            return []
        account, part = (
            elapsed.trimmed(self.account),
            self.attribution.within(on_host, self.host.time_ns),
        )
        moved_ns = self._moved_to_callers_ns(account)
        return part.lines(account if self.devices else None, self.device_count, [], moved_ns)

    def _moved_to_callers_ns(self, account: Account) -> Ints | int:
        """Find what each stack gains or loses as XLA's time on the CPU goes to its caller."""
        log = self.trace.line_log
        if log is None or self.devices or not len(self.host.compiled_work):
            return 0
        work = account.take(account.has(Cause.COMPUTE))
        gained_ns, lost_ns = (
            sum_by(stack, work.duration_ns, len(log.stacks))
            for stack in (work.stack, self.host.stack_at(work.start_ns))
        )
        return gained_ns - lost_ns

    @cached_property
    def memory_histories(self) -> list[MemoryHistory]:
        return memory_histories(self.trace, self.links)

    @cached_property
    def memory(self) -> list[MemoryRow]:
        rows = memory_rows(self.trace, self.memory_histories)
        split = {history.label for history in self.memory_histories if history.freed_by is not None}
        for index, row in enumerate(rows):
            if self.trace.memory.known_storages is not None and row.device in split:
                own = (each for each in self.peak_tensors if each.device == row.device)
                rows[index] = replace(row, peak_by_category=bytes_by_category(own))
        return rows

    @cached_property
    def peak_tensors(self) -> list[PeakRow]:
        histories = (history for history in self.memory_histories if history.freed_by is not None)
        peaks = (
            MemoryPeak(self.trace, self.links, self.host, self.phases, each) for each in histories
        )
        return [row for peak in peaks for row in peak.rows()]

    @property
    def compiles(self) -> Sequence[Compile]:
        return self.trace.compiles

    @property
    def signposts(self) -> Sequence[Signpost]:
        return self.trace.signposts

    @cached_property
    def device_usage(self) -> list[UsageRow]:
        return usage_rows(self.trace.devices.samples)

    @property
    def untraced_notes(self) -> tuple[Note, ...]:
        reason = None if self.trace.is_memory_snapshot else self.trace.gaps.untraced_reason
        return (
            (Note("untraced", f"Nothing was traced, because {reason}.", warning=True),)
            if reason
            else ()
        )

    @property
    def notes(self) -> tuple[Note, ...]:
        trace, state = self.trace, self.trace.devices.state_after
        is_explained = trace.gaps.gpu_gap_explained or trace.gaps.untraced_reason
        guesses = () if is_explained else self.coverage.likely_causes
        return self.untraced_notes + guesses + trace.notes + (state.notes if state else ())
