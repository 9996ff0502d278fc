"""The analysis of a part of a trace, as `between` chooses it."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from nbprof.analysis.core.coverage import Coverage, LaunchRecords
from nbprof.analysis.core.links import Links
from nbprof.analysis.efficiency.calls import ModelledWork, own_time_ns
from nbprof.analysis.findings.program import Program
from nbprof.analysis.time.account import Account
from nbprof.analysis.time.idle import host_pieces
from nbprof.analysis.time.phases import Phases
from nbprof.analysis.time.steps import StepRow, spans_of, spans_on_host
from nbprof.analysis.time.window import LeftOut
from nbprof.analysis.trace import TraceAnalysis
from nbprof.model.columns import NONE, lookup, rows_after_taking
from nbprof.model.intervals import Intervals
from nbprof.model.timed import TimeRange
from nbprof.model.trace import Overhead, Trace


class RangeAnalysis(TraceAnalysis):
    """The analysis of a time range. Its links and its account are cut from the whole trace's."""

    def __init__(self, part: Trace, whole: TraceAnalysis, shown: TimeRange) -> None:
        super().__init__(part)
        self._whole, self._shown = whole, shown
        self._origin_ns = part.origin_ns - whole.trace.origin_ns
        self._kept = shown.overlaps(whole.events.start_ns, whole.events.end_ns)

    @property
    def whole(self) -> TraceAnalysis:
        return self._whole

    @cached_property
    def links(self) -> Links:
        return self._whole.links.cut(self._kept, self._shown, self._origin_ns)

    @cached_property
    def launches(self) -> LaunchRecords:
        return self._whole.launches.take(self._kept)

    @cached_property
    def coverage(self) -> Coverage:
        own = Coverage.of(self.trace, self.launches)
        return replace(own, status="complete") if own.status == "none" and self.devices else own

    @property
    def _indices(self) -> list[int]:
        """A device that worked elsewhere in the recording was idle here."""
        return list(self._whole.devices) if self.trace.traced.total_ns else []

    @cached_property
    def accounted_devices(self) -> list[int]:
        return self._whole.accounted_devices if self.devices else []

    @cached_property
    def program(self) -> Program:
        return self._whole.program

    @property
    def _cut_steps(self) -> Intervals:
        spans = spans_on_host(self._steps_outside, self._whole.trace.traced)
        return spans.shifted(-self._origin_ns)

    @property
    def _steps_outside(self) -> list[StepRow]:
        """List the whole trace's steps that do not lie wholly in the range."""
        steps, shown = self._whole.steps, self._shown
        return [s for s in steps if s.start_ns < shown.start_ns or s.done_ns > shown.end_ns]

    def _at_the_edges(self, backlog: Intervals) -> dict[LeftOut, Intervals]:
        cut = spans_of(self._steps_outside, self._whole.trace.traced).shifted(-self._origin_ns)
        return {LeftOut.RANGE_BACKLOG: backlog, LeftOut.CUT_STEPS: Intervals.joined([cut])}

    @cached_property
    def phases(self) -> Phases:
        return self._whole.phases.cut(self.trace, self._kept)

    @cached_property
    def modelled(self) -> ModelledWork:
        own_ns = own_time_ns(self.trace, self.links, self._whole.on_gpu)
        return self._whole.modelled.within(own_ns, self.links.operators)

    @cached_property
    def accounts(self) -> dict[int, Account]:
        if not self.trace.traced.total_ns:
            return {NONE: host_pieces(self.trace, self.host)}
        return {index: self._cut(account) for index, account in self._whole.accounts.items()}

    @cached_property
    def active(self) -> Intervals:
        traced = self.trace.traced
        return self._whole.active.shifted(-self._origin_ns).intersection(traced) or traced

    def overhead_within(self, spans: Intervals) -> Overhead | None:
        return self._whole.overhead_within(spans.shifted(self._origin_ns))

    @property
    def _spread_overhead(self) -> Overhead | None:
        return self.overhead_within(self.trace.traced)

    def _cut(self, account: Account) -> Account:
        part, new_row = (
            account.during(self._shown).shifted(-self._origin_ns),
            rows_after_taking(self._kept),
        )
        return replace(part, work=lookup(new_row, part.work), wait=lookup(new_row, part.wait))
