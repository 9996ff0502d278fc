"""The base class of the rules, and the wording that each gives for its finding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from typing import ClassVar, NamedTuple, Self

from nbprof.analysis.findings.cost import Cost, cost_of_work
from nbprof.analysis.findings.fixes.edits import Fix
from nbprof.analysis.findings.program import Program
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import Mask
from nbprof.model.intervals import Intervals
from nbprof.model.origin import SourceLine
from nbprof.units import duration

_LEAST_BUSY_SHARE = 0.5
"""Below this the host sets the pace, and faster kernels would save nothing."""
GPU_BOUND_SHARE = 0.8
FEWER_DIGITS = "That keeps fewer digits, so check your results."


class Wording(NamedTuple):
    title: str
    """What is wrong, in plain words."""
    message: str
    """What was seen. It does not repeat the share, which is shown beside the title."""
    advice: str
    fix: Fix = ()
    brief: str = ""
    """For the headline, if it says more than the cause does: "in float32 matrix products"."""
    try_with: str = ""
    """The options with which `%%gputry` tests the advice."""


class Tier(IntEnum):
    """A mistake comes before any tuning, however little time it can be shown to take."""

    TREND = auto()
    """It is about the whole run, and so comes before all that is about the traced part."""
    MISTAKE = auto()
    WASTE = auto()
    TUNING = auto()


@dataclass(frozen=True)
class Rule:
    """A kind of problem. An instance holds the measurements of one case of it."""

    name: ClassVar[str]
    label: ClassVar[str] = ""
    """For its part of the time bar, if not that of its cause."""
    tier: ClassVar[Tier] = Tier.WASTE
    needs_idle_time: ClassVar[bool] = True
    """Whether lost records could be mistaken for this problem."""
    is_about_time: ClassVar[bool] = True
    """Whether the finding depends on the window."""
    explained_by: ClassVar[tuple[str, ...]] = ()
    """The rules whose findings are the cause of this one, and are given in its place."""
    frameworks: ClassVar[tuple[str, ...]] = ()
    """If any are given, the rule applies only to those. Keras is one, whatever it runs on."""

    cost: Cost

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        """Look for the problem in one process."""
        raise NotImplementedError

    @classmethod
    def measure_all(cls, processes: Sequence[ProcessAnalysis]) -> dict[int, Self]:
        """Look in each process. A rule that compares processes overrides this instead."""
        return {
            index: found
            for index, process in enumerate(processes)
            if (process.knows_idle_time or not cls.needs_idle_time)
            and (not cls.frameworks or process.program.interface in cls.frameworks)
            and (found := cls.measure(process))
        }

    @classmethod
    def costs(cls, found: Mapping[int, Self], processes: Sequence[ProcessAnalysis]) -> list[Cost]:
        """Give what the finding counts in each process."""
        return [
            found[index].cost if index in found else Cost(window_ns=process.window.total_ns)
            for index, process in enumerate(processes)
        ]

    def describe(self, program: Program) -> Wording:
        raise NotImplementedError


@dataclass(frozen=True)
class KernelRule(Rule):
    """A rule about kernels that have a faster equivalent, on a GPU that is busy enough to gain."""

    needs_idle_time = False
    frameworks: ClassVar[tuple[str, ...]] = ("PyTorch",)
    tier = Tier.TUNING
    least_share: ClassVar[float]

    kernels: int
    work: Mask
    is_host_bound: bool
    """Whether the host so rarely waits for the GPU that faster kernels would save little."""

    @classmethod
    def find_kernels(cls, process: ProcessAnalysis) -> Mask | None:
        raise NotImplementedError

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        if not process.devices or process.breakdown.busy_share < _LEAST_BUSY_SHARE:
            return None
        kernels = cls.find_kernels(process)
        if kernels is None or not (cost := cost_of_work(process, kernels)).reaches(cls.least_share):
            return None
        count, waited_ns = int((kernels & process.in_window).sum()), _host_waited_ns(process)
        if process.breakdown.busy_share >= GPU_BOUND_SHARE or 2 * waited_ns >= cost.ns:
            return cls(cost, count, kernels, is_host_bound=False)
        return cls(replace(cost, total_ns=waited_ns), count, kernels, is_host_bound=True)

    def line_of_it_all(self, program: Program) -> SourceLine | None:
        """Give the call of the only model, or else the line that has all this work, if any."""
        if len(program.facts.models) == 1 or program.library:
            return program.line_of_the_model
        return self.cost.line if self.cost.is_on_one_line else None

    @property
    def caveat(self) -> str:
        """A sentence for the end of the message, or nothing."""
        saving = f"faster kernels alone would save at most {duration(self.cost.total_ns)} in all"
        return f" The host sets the pace, so {saving}." * self.is_host_bound


def _host_waited_ns(process: ProcessAnalysis) -> int:
    """Sum the window's time in which the host was blocked on the GPU, or had finished."""
    events, host = process.events, process.host
    finished = Intervals.union(
        [events.end_ns[host.dispatching].max(initial=0)], [process.trace.wall_ns]
    )
    waits = Intervals.joined([Intervals.of(events, host.waiting), host.held_up, finished])
    return waits.intersection(process.window.spans).intersection(process.activity.busy).total_ns
