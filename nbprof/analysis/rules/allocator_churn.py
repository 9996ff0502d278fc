"""Memory goes back to the driver and is asked for again, instead of staying in the cache."""

import re

import numpy as np

from nbprof.analysis.evidence import Diagnosis, Evidence
from nbprof.analysis.idle import Cause
from nbprof.analysis.names import named
from nbprof.analysis.rules.wording import share_of_time
from nbprof.model.events import NONE, Kind

_LEAST_SHARE = 0.02
_FEWEST_ROUNDS = 3
_RELEASE = re.compile(r"^(cuda|hip)Free(_v\d+)?$|^cuMem(Free|Unmap)(_v\d+)?$")


def check(evidence: Evidence) -> Diagnosis | None:
    events, idle = evidence.trace.events, evidence.idle
    calls = evidence.host.allocating & evidence.is_judged
    releases = calls & named(evidence.trace, Kind.RUNTIME, _RELEASE)
    # A cache that only grows is warming up. Churn alternates, with work in between.
    kernel_ns = np.sort(evidence.host.time_ns[events.kind == Kind.KERNEL])
    released_in, asked_in = (
        np.unique(np.searchsorted(kernel_ns, events.start_ns[rows]))
        for rows in (releases, calls & ~releases)
    )
    if not evidence.knows_idle_time or min(len(released_in), len(asked_in)) < _FEWEST_ROUNDS:
        return None
    # Libraries start up with one release that can take seconds, so it takes more than the worst.
    spans = evidence.busy_with(calls)
    lasted_ns = spans.end_ns - spans.start_ns
    usual = np.append(lasted_ns <= 10 * np.quantile(lasted_ns, 0.75), False)
    span = spans.index_at(idle.start_ns)
    stake = evidence.idle_stake((idle.cause == Cause.ALLOCATION) & (span != NONE) & usual[span])
    if not stake.reaches(_LEAST_SHARE):
        return None
    return Diagnosis(
        "allocator-churn",
        stake,
        f"Memory was returned to the driver {int(releases.sum()):,} times and requested "
        f"{int((calls & ~releases).sum()):,} times, which left the GPU idle for "
        f"{share_of_time(evidence, stake)}.",
        "Remove torch.cuda.empty_cache() from the loop. If there is none, the allocator is short "
        "of memory: lower the peak, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
        brief="allocating and freeing device memory",
        hint="keep empty_cache() out of the loop",
    )
