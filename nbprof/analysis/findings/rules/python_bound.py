"""The host spends long stretches in Python, or asleep in it, with nothing queued."""

import re
from dataclasses import dataclass, replace
from typing import Self

from nbprof.analysis.findings.cost import cost_of, cost_to_host
from nbprof.analysis.findings.library_place import LibraryPlace, library_place
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Found, Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.causes import Cause
from nbprof.analysis.time.steps import outlier_steps, spans_of
from nbprof.model.columns import NONE
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Role
from nbprof.units import duration

_LEAST_SHARE = 0.15
_SMALLEST_COST_NS = 10_000_000
_SLEEP = re.compile(r"\bsleep\(")
_WAIT = re.compile(r"\.(get|join|wait|result|acquire|recv)\(\)")
_IMPORT = re.compile(r"\s*(import|from \S+ import)\b")


@dataclass(frozen=True)
class PythonBound(Rule):
    name = "python-bound"

    longest_ns: int
    on_gpu: bool
    inside: LibraryPlace

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        trace, account, host = process.trace, process.account, process.host
        if not (host.dispatching.any() and process.program.is_python):
            return None
        pieces = account.in_python & host.in_long_stretch(account.start_ns)
        pieces &= ~Intervals.of(trace.events, host.driving(Role.CHECKPOINT)).holds(
            account.middle_ns
        )
        if trace.line_log and trace.is_live:
            pieces &= account.stack != NONE  # The rest is IPython's, between the cell's statements.
        # It must be a problem even without the time that is a sync's or a slow step's fault.
        is_usual = ~spans_of(outlier_steps(process.steps), trace.traced).holds(account.middle_ns)
        own = cost_to_host(process, pieces & is_usual & account.has(Cause.PYTHON))
        if not own.reaches(_LEAST_SHARE) or own.total_ns < _SMALLEST_COST_NS:
            return None
        # Mending it would also save the part that the account gives to a sync before it.
        whole = cost_of(process, pieces)
        cost = cost_to_host(process, pieces & account.has(Cause.PYTHON))
        cost = replace(cost, total_ns=whole.total_ns, worst_ns=whole.worst_ns)
        assert cost.worst_ns
        spans = Intervals.of(account, pieces).intersection(process.window.spans)
        longest_ns = cost.worst_ns[1] - cost.worst_ns[0]
        return cls(cost, longest_ns, process.on_gpu, library_place(process, spans))

    def without_overlap(self, found: Found, index: int) -> Self | None:
        late = found["straggler"].get(index)
        return None if late and late.cost.line == self.cost.line else self

    def describe(self, program: Program) -> Wording:
        state = (
            "while the GPU had nothing to do"
            if self.on_gpu
            else f"rather than {program.calls_in_words}"
        )
        message = (
            f"The host was in Python code {state} for {self.cost.share_in_words}, for up to "
            f"{duration(self.longest_ns)} at a time."
        )
        source = self.cost.line.source if self.cost.line and not self.cost.is_spread else ""
        if _SLEEP.search(source):
            return Wording(message, "This line sleeps. Remove the pause, or shorten it.")
        if _WAIT.search(source):
            return Wording(
                message,
                "This line waits for another thread or process. Speed that one up, or start its "
                "work earlier.",
            )
        if _IMPORT.match(source):
            return Wording(
                message, "A process pays for an import once. Record again to leave it out."
            )
        advice = (
            "Do that work once and keep its result, make it cheaper, or write it with tensor "
            "operators."
        )
        if program.generates:
            advice = "That cost comes with each token, so generate several sequences at once."
        return Wording(message + self.inside.place, advice + self.inside.next_step)
