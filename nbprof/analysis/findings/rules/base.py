"""The base class of the rules, and the wording that each gives for its finding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self, TypeAlias

from nbprof.analysis.findings.cost import Cost, cost_of_work
from nbprof.analysis.findings.program import Program
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import Mask
from nbprof.model.intervals import Intervals
from nbprof.units import duration

_LEAST_BUSY_SHARE = 0.5
"""Below this the host sets the pace, and faster kernels would save nothing."""
_GPU_BOUND_SHARE = 0.85

Found: TypeAlias = Mapping[str, Mapping[int, "Rule"]]
"""For each rule's name, its measurements for each process in which it found its problem."""


class Wording(NamedTuple):
    message: str
    """What was measured, with its figures."""
    advice: str
    hint: str = ""
    """For the headline: the advice in a few words."""
    brief: str = ""
    """For the headline, if it says more than the cause does: "in float32 matrix products"."""


@dataclass(frozen=True)
class Rule:
    """A kind of problem. An instance holds the measurements of one case of it."""

    name: ClassVar[str]
    needs_idle_time: ClassVar[bool] = True
    """Whether lost records could be mistaken for this problem."""
    is_about_time: ClassVar[bool] = True
    """Whether the finding depends on the window."""
    framework: ClassVar[str | None] = None
    """The only framework to which the rule applies, or None for all."""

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
            and cls.framework in (None, process.program.framework)
            and (found := cls.measure(process))
        }

    def without_overlap(self, found: Found, index: int) -> Self | None:
        """Drop any cost that other rules explain, or return None. `index` is this process's."""
        return self

    def describe(self, program: Program) -> Wording:
        raise NotImplementedError


@dataclass(frozen=True)
class KernelRule(Rule):
    """A rule about kernels that have a faster equivalent, on a GPU that is busy enough to gain."""

    needs_idle_time = False
    framework = "PyTorch"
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
        if process.breakdown.busy_share >= _GPU_BOUND_SHARE or 2 * waited_ns >= cost.ns:
            return cls(cost, count, kernels, is_host_bound=False)
        return cls(replace(cost, total_ns=waited_ns), count, kernels, is_host_bound=True)

    def wording(self, message: str, advice: str, hint: str, brief: str) -> Wording:
        if self.is_host_bound:
            message += (
                " The host sets the pace, so faster kernels alone would save at most "
                f"{duration(self.cost.total_ns)} in all."
            )
        return Wording(message, advice, "" if self.is_host_bound else hint, brief)


def _host_waited_ns(process: ProcessAnalysis) -> int:
    """Sum the window's time in which the host was blocked on the GPU, or had finished."""
    events, host = process.events, process.host
    finished = Intervals.union(
        [events.end_ns[host.dispatching].max(initial=0)], [process.trace.wall_ns]
    )
    waits = Intervals.joined([Intervals.of(events, host.waiting), host.held_up, finished])
    return waits.intersection(process.window.spans).intersection(process.activity.busy).total_ns
