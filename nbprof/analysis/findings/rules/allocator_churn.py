"""Memory goes back to the driver and is asked for again, instead of staying in the cache."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import cost_to_host
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.causes import Cause
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Role

_LEAST_SHARE = 0.02
_FEWEST_ROUNDS = 3


@dataclass(frozen=True)
class AllocatorChurn(Rule):
    name = "allocator-churn"
    frameworks = ("PyTorch",)

    releases: int
    requests: int

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        events, account = process.events, process.account
        calls = process.host.allocating & process.in_window
        releases = calls & events.has(Role.FREE, Role.RELEASE)
        # A cache that only grows is warming up. Churn alternates, with work in between.
        kernel_ns = np.sort(process.host.time_ns[events.is_a(Kind.KERNEL)])
        for rows in (releases, calls & ~releases):
            if len(np.unique(np.searchsorted(kernel_ns, events.start_ns[rows]))) < _FEWEST_ROUNDS:
                return None
        # Leave out outliers: libraries start up with one release that can take seconds.
        spans = Intervals.of(events, calls)
        usual = spans.take(spans.duration_ns <= 10 * np.quantile(spans.duration_ns, 0.75))
        pieces = account.has(Cause.ALLOCATION) & usual.holds(account.start_ns)
        cost = cost_to_host(process, pieces)
        if not cost.reaches(_LEAST_SHARE):
            return None
        return cls(cost, int(releases.sum()), int((calls & ~releases).sum()))

    def describe(self, program: Program) -> Wording:
        message = (
            f"It was returned to the driver {self.releases:,} times, and requested "
            f"{self.requests:,} times."
        )
        advice = (
            "If the loop calls `torch.cuda.empty_cache()`, remove that. If not, lower the peak."
        )
        if any("empty_cache" in each.source for each in program.code.lines):
            advice = (
                "Remove `empty_cache()` from the loop. PyTorch reuses its cached memory anyway."
            )
        elif program.takes_our_options and not program.library:
            advice = (
                "The allocator is short of memory, and keeps emptying its cache. Lower the peak."
            )
        return Wording("Memory is freed and allocated again and again", message, advice)
