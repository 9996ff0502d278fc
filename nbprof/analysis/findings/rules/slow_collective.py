"""One collective takes far longer than the rest, or large ones reach a poor bandwidth."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import Cost, cost_of
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.tables.collectives import KINDS, OTHER_KIND, CollectiveCalls
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import NONE, Ints, sum_by
from nbprof.units import byte_rate, duration, size

_LEAST_SHARE = 0.10
_OUTLIER_FACTOR = 10
_SMALLEST_BYTES = 1 << 20
"""Smaller messages are limited by latency rather than bandwidth."""
_POOR_BYTES_PER_SECOND = 5e9
"""Links between GPUs are faster than this, and so is PCIe with peer access."""
_LEAST_PCIE_BYTES_PER_SECOND = 2e9
"""Without peer access, an all-reduce over PCIe 3 levels off at about twice this."""


@dataclass(frozen=True)
class SlowCollective(Rule):
    name = "slow-collective"
    needs_idle_time = False

    kind: str
    measured: str
    is_outlier: bool
    may_be_pcie: bool = False

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        calls = process.collective_calls
        calls = calls.take(process.in_window[calls.row] & process.events.on_device[calls.row])
        return (
            (cls._outlier(process, calls) or cls._poor_link(process, calls)) if len(calls) else None
        )

    @classmethod
    def _outlier(cls, process: ProcessAnalysis, calls: CollectiveCalls) -> Self | None:
        each_ns = process.events.duration_ns[calls.row]
        longest = each_ns.argmax()
        others_ns = np.delete(each_ns, longest)
        if not len(others_ns) or each_ns[longest] < _OUTLIER_FACTOR * np.quantile(others_ns, 0.75):
            return None
        if not (cost := _exposed_cost(process, calls.row[[longest]])).reaches(_LEAST_SHARE):
            return None
        moved = (
            ""
            if calls.size_bytes[longest] == NONE
            else f" of {size(int(calls.size_bytes[longest]))}"
        )
        measured = (
            f"{moved} took {duration(int(each_ns[longest]))}, against a median of "
            f"{duration(int(np.median(others_ns)))} for the other collectives"
        )
        return cls(cost, KINDS[calls.kind[longest]], measured, is_outlier=True)

    @classmethod
    def _poor_link(cls, process: ProcessAnalysis, calls: CollectiveCalls) -> Self | None:
        large = calls.take(calls.bus_bytes >= _SMALLEST_BYTES)
        each_ns = process.events.duration_ns[large.row]
        # The fastest call waited least for other ranks, so it says the most about the link.
        best = float((large.bus_bytes * 1e9 / each_ns.clip(1)).max(initial=0))
        if best >= _POOR_BYTES_PER_SECOND or not (
            cost := _exposed_cost(process, large.row)
        ).reaches(_LEAST_SHARE):
            return None
        kind = KINDS[sum_by(large.kind, each_ns, len(KINDS)).argmax()]
        return cls(cost, kind, byte_rate(best), False, best >= _LEAST_PCIE_BYTES_PER_SECOND)

    def describe(self, program: Program) -> Wording:
        kind = "collective" if self.kind == OTHER_KIND else self.kind
        if self.is_outlier:
            return Wording(
                "One collective takes far longer than the rest",
                f"One {kind}{self.measured}.",
                "If it is as long on every rank, it moves too much: send only the part that is "
                "needed. If it is short on one rank, the others were waiting for that one.",
            )
        title = "The link between the GPUs is slow"
        message = (
            f"The large collectives, mostly {kind}, reached a bus bandwidth of {self.measured} at "
            "best."
        )
        check = (
            "with `NCCL_DEBUG=INFO` to see which transport is used, and compare the ranks' traces "
            "for one that arrives late."
        )
        if self.may_be_pcie:
            advice = (
                "PCIe alone, or a network, can be this slow: then send less, or less often. If the "
                f"GPUs have a faster link, run {check}"
            )
            return Wording(title, message, advice)
        return Wording(title, message, f"That is far below what GPUs' links carry. Run {check}")


def _exposed_cost(process: ProcessAnalysis, rows: Ints) -> Cost:
    account = process.account
    return cost_of(process, account.has(Cause.COMMUNICATION) & np.isin(account.work, rows))
