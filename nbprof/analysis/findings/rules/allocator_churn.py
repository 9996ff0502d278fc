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
    framework = "PyTorch"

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
        return Wording(
            f"Memory was returned to the driver {self.releases:,} times and requested "
            f"{self.requests:,} times, which left the GPU idle for {self.cost.share_in_words}.",
            "Remove `torch.cuda.empty_cache()` from the loop. If there is none, the allocator is "
            "short of memory: lower the peak, or set "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
            hint="Keep `empty_cache()` out of the loop",
        )
