"""What the rules reason from, and the finding that each may return."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nbprof.analysis.communication import Communication, communication
from nbprof.analysis.coverage import Coverage
from nbprof.analysis.devices import covered
from nbprof.analysis.host import Host
from nbprof.analysis.idle import Idle
from nbprof.analysis.links import Links
from nbprof.analysis.memory import MemoryHistory
from nbprof.analysis.steps import StepRow
from nbprof.analysis.trees import lookup, sum_by
from nbprof.analysis.usage import UsageRow
from nbprof.model.events import NONE, Ints, Mask
from nbprof.model.intervals import Intervals
from nbprof.model.lines import SourceLine
from nbprof.model.trace import Trace

_SMALLEST_STAKE_NS = 1_000_000
_MOST_LAUNCHES_LOST = 0.02


@dataclass(frozen=True)
class Stake:
    """The time that a fault costs, and where."""

    total_ns: int = 0
    """An upper bound on what a fix would save."""
    share: float = 0
    """Of the judged time."""
    line: SourceLine | None = None
    example_ns: tuple[int, int] | None = None
    """Its worst instance."""
    is_of_all_time: bool = False
    """Whether `share` is of all the traced time instead, warm-up included."""

    def reaches(self, share: float) -> bool:
        return self.share >= share and self.total_ns >= _SMALLEST_STAKE_NS


@dataclass(frozen=True)
class Finding:
    rule: str
    message: str
    advice: str
    at_stake_ns: int
    """An upper bound on what a fix would save."""
    file: str | None
    line: int | None
    source: str | None
    start_ns: int | None
    """With `end_ns`, the worst instance."""
    end_ns: int | None


@dataclass(frozen=True)
class Diagnosis:
    """What a rule returns: a finding, and the words for a headline about it."""

    rule: str
    stake: Stake
    message: str
    """The evidence, in figures."""
    advice: str
    brief: str = ""
    """For the headline: what the time is, as in "39% is waiting for the DataLoader"."""
    hint: str = ""
    """For the headline: the advice in a few words."""
    is_device_work: bool = False
    """Whether the time at stake is, at least in part, time in which the GPU was busy."""

    @property
    def finding(self) -> Finding:
        line = self.stake.line
        return Finding(
            self.rule,
            self.message,
            self.advice,
            self.stake.total_ns,
            *((line.file, line.line, line.source) if line else (None, None, None)),
            *(self.stake.example_ns or (None, None)),
        )


@dataclass(frozen=True, eq=False)
class Evidence:
    trace: Trace
    links: Links
    host: Host
    coverage: Coverage
    steps: Sequence[StepRow]
    idle: Idle
    """When no device was working. For a profile of the CPU alone, all of the traced time."""
    usage: Sequence[UsageRow]
    memory: list[MemoryHistory]

    @property
    def on_gpu(self) -> bool:
        return self.coverage.status != "none"

    @property
    def knows_idle_time(self) -> bool:
        """Lost records are not idle time."""
        coverage = self.coverage
        if coverage.status == "missing":
            return False
        return coverage.launches_without_activity <= _MOST_LAUNCHES_LOST * coverage.launches

    @cached_property
    def communication(self) -> Communication:
        return communication(self.trace, self.host.dispatching)

    @cached_property
    def steady_steps(self) -> list[StepRow]:
        return [step for step in self.steps if step.steady]

    @cached_property
    def warmup_count(self) -> int:
        return sum(step.warmup for step in self.steps)

    @cached_property
    def active(self) -> Intervals:
        """The traced time. A file's idle ends say more about its profiler than about its code."""
        trace, events = self.trace, self.trace.events
        if trace.options is not None or not events.on_device.any():
            return trace.traced
        launched_ns = np.where(self.host.time_ns == NONE, events.start_ns, self.host.time_ns)
        work = events.on_device
        return trace.traced.within(int(launched_ns[work].min()), int(events.end_ns[work].max()))

    @cached_property
    def judged(self) -> Intervals:
        """The active time after the warm-up."""
        warm_ns = max((step.done_ns for step in self.steps if step.warmup), default=0)
        return self.active.within(warm_ns, self.trace.wall_ns)

    @cached_property
    def busy_share(self) -> float:
        idle_ns = self.judged.covered_within(self.idle.start_ns, self.idle.end_ns).sum()
        return 1 - float(idle_ns) / (self.judged.total_ns or 1)

    @cached_property
    def is_judged(self) -> Mask:
        """For each event, whether it began within the judged time."""
        is_judged: Mask = self.judged.index_at(self.trace.events.start_ns) != NONE
        return is_judged

    def idle_stake(self, pieces: Mask, work: Mask | None = None) -> Stake:
        """The cost of these pieces of idle time, and of that device work if given."""
        idle, events = self.idle, self.trace.events
        rows = np.zeros(0, np.intp) if work is None else np.flatnonzero(work)
        return self.stake(
            np.concatenate([idle.start_ns[pieces], events.start_ns[rows]]),
            np.concatenate([idle.end_ns[pieces], events.end_ns[rows]]),
            np.concatenate([idle.stack[pieces], self.links.stack[rows]]),
        )

    def work_stake(self, work: Mask) -> Stake:
        """The cost of these events. Backward work is blamed on its forward line."""
        links, rows = self.links, np.flatnonzero(work)
        forward = lookup(links.stack, links.forward[rows])
        stack = np.where(forward == NONE, links.stack[rows], forward)
        return self.stake(self.trace.events.start_ns[rows], self.trace.events.end_ns[rows], stack)

    def stake(self, start_ns: Ints, end_ns: Ints, stack: Ints) -> Stake:
        """Judged on steady state. Warm-up steps add no more than a steady step would."""
        spans = Intervals.union(start_ns, end_ns)
        judged_ns = self.judged.covered_within(spans.start_ns, spans.end_ns)
        steady_ns = int(judged_ns.sum())
        if not steady_ns:
            return Stake()
        all_ns = int(self.active.covered_within(spans.start_ns, spans.end_ns).sum())
        scale = 1 + self.warmup_count / (len(self.steady_steps) or 1)
        worst = judged_ns.argmax()
        return Stake(
            total_ns=min(all_ns, round(steady_ns * scale)),
            share=steady_ns / self.judged.total_ns,
            line=self.top_line(stack, self.judged.covered_within(start_ns, end_ns)),
            example_ns=(int(spans.start_ns[worst]), int(spans.end_ns[worst])),
        )

    def top_line(self, stack: Ints, weight: Ints) -> SourceLine | None:
        log = self.trace.line_log
        if log is None:
            return None
        by_line = sum_by(lookup(log.stacks.line, stack), weight, len(log.lines))
        return log.lines[by_line.argmax()] if by_line.any() else None

    def busy_with(self, rows: Mask) -> Intervals:
        return covered(self.trace.events, rows)
