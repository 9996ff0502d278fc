"""The host is not computing, but waiting for a core or for the GIL."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import cost_of
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.findings.rules.python_bound import SLEEP, WAIT
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import Mask, lookup, sum_by
from nbprof.units import counted

_LEAST_SHARE = 0.3
_SMALLEST_COST_NS = 50_000_000
_FEWEST_HANDOVERS = 10
_SHORTEST_HANDOVER, _LONGEST_HANDOVER = 0.9, 10
"""In switch intervals. A thread that wants the GIL back waits for one, and a line can lose it
several times."""
_HOSTS_OWN = (Cause.LAUNCH, Cause.PYTHON, Cause.CPU_OPERATOR, Cause.UNKNOWN)


@dataclass(frozen=True)
class StarvedHost(Rule):
    name, label = "starved-host", "host kept waiting"
    needs_idle_time = False

    is_for_the_gil: bool

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        samples, account = process.trace.facts.host_samples, process.account
        if len(samples) < 2:
            return None
        totals = [(s.time_ns, s.cpu_ns, s.core_wait_ns, s.other_threads_cpu_ns) for s in samples]
        span_ns, cpu_ns, queued_ns, others_ns = np.diff(np.array(totals, np.int64), axis=0).T
        stretch = np.searchsorted([each.time_ns for each in samples[1:-1]], account.middle_ns)
        own = account.has(*_HOSTS_OWN, *([] if process.devices else [Cause.COMPUTE]))
        handovers = own & _in_handovers(process)
        # Neither running nor ready to, while another thread of the user's ran.
        blocked_ns = np.minimum(span_ns - cpu_ns - queued_ns, others_ns)
        for is_for_the_gil, pieces, waited_ns in (
            (False, own, queued_ns),
            (True, handovers, blocked_ns),
        ):
            # While the GPU worked, the host may have waited at no cost.
            whole_ns = (
                span_ns
                if not is_for_the_gil
                else sum_by(stretch[pieces], account.duration_ns[pieces], len(span_ns))
            )
            fraction = (waited_ns / whole_ns.clip(1)).clip(0, 1)[stretch[pieces]]
            cost = cost_of(process, pieces, fraction=fraction)
            if cost.reaches(_LEAST_SHARE) and cost.total_ns >= _SMALLEST_COST_NS:
                return cls(replace(cost, ns_by_line={}), is_for_the_gil)
        return None

    def describe(self, program: Program) -> Wording:
        if self.is_for_the_gil:
            return Wording(
                "Another thread holds the GIL",
                "After each operator, the loop had to wait while another thread ran Python code.",
                "Move that thread's work into a process, or do it before the loop.",
                brief="while the host waited for the GIL",
            )
        cores, workers = program.settings.cpu_count, program.settings.worker_count or 0
        advice = "Stop other processes that compute, or use a machine with more cores."
        if cores and workers >= cores:
            advice = f"The DataLoader's {counted(workers, 'worker')} can fill them. Try fewer."
        has = f" It may use {counted(cores, 'core')}." if cores else ""
        return Wording(
            "The code waits for a CPU core",
            f"It was ready to run while other processes or threads had the cores.{has}",
            advice,
            brief="while the host waited for a core",
        )


def _in_handovers(process: ProcessAnalysis) -> Mask:
    """Mark the pieces in gaps between calls that are as long as a wait for the GIL, if many are."""
    gaps, interval_ns = process.host.in_python, process.trace.facts.switch_interval_ns
    lengths = gaps.duration_ns / interval_ns
    gaps = gaps.take((lengths >= _SHORTEST_HANDOVER) & (lengths <= _LONGEST_HANDOVER))
    account, log = process.account, process.trace.line_log
    pieces = gaps.holds(account.middle_ns) & (len(gaps) >= _FEWEST_HANDOVERS)
    if log:
        waits = [bool(SLEEP.search(e.source) or WAIT.search(e.source)) for e in log.lines]
        pieces &= ~np.array([*waits, False])[lookup(log.stacks.line, account.stack)]
    return pieces
