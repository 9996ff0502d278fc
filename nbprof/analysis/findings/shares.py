"""The window's time, divided between the findings and what they leave of each cause.

The time bar, the headline and the findings all show these figures, and so agree.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nbprof.analysis.findings.diagnosis import Problem
from nbprof.analysis.time.account import Breakdown
from nbprof.analysis.time.causes import Cause

_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Share:
    ns_by_cause: Mapping[Cause, int]
    ns: int
    problem: Problem | None = None
    is_remainder: bool = False
    """Whether findings have some of this cause's time too."""

    @property
    def cause(self) -> Cause:
        """The one that has the most of it."""
        return max(self.ns_by_cause, key=self.ns_by_cause.__getitem__)

    @property
    def is_busy(self) -> bool:
        return self._busy_ns >= _NEARLY_ALL * self.ns

    @property
    def is_idle(self) -> bool:
        return self._busy_ns <= (1 - _NEARLY_ALL) * self.ns

    @property
    def _busy_ns(self) -> int:
        return sum(ns for cause, ns in self.ns_by_cause.items() if cause.is_busy)


def shares_of(time: Breakdown, problems: Sequence[Problem]) -> list[Share]:
    """List the findings' shares in their order, and then the causes'."""
    left_ns, shares = Counter(time.ns_by_cause), []
    for problem in (each for each in problems if each.finding.share and each.cost.ns_by_cause):
        shares.append(Share(problem.cost.ns_by_cause, problem.cost.ns, problem))
        left_ns.subtract(problem.cost.ns_by_cause)
    return shares + [
        Share({cause: ns}, ns, is_remainder=ns < time.ns_by_cause[cause])
        for cause, ns in left_ns.items()
        if ns > 0
    ]
