"""The host spends long stretches in Python, or asleep in it, with nothing queued."""

from dataclasses import dataclass
from typing import Self

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.rules.base import INFLATED, Found, Rule, Wording
from nbprof.analysis.rules.cost import cost_of_idle, cost_of_spans
from nbprof.analysis.time.causes import Cause
from nbprof.analysis.time.steps import outlier_steps
from nbprof.model.columns import NONE
from nbprof.units import duration

_LEAST_SHARE = 0.15
_SMALLEST_COST_NS = 10_000_000


@dataclass(frozen=True)
class PythonBound(Rule):
    name = "python-bound"

    longest_ns: int
    on_gpu: bool

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        trace, idle, host = process.trace, process.idle, process.host
        if not host.dispatching.any():
            return None
        pieces = idle.in_long_python_stretches(host.in_calls, trace.wall_ns)
        if trace.line_log:
            pieces &= idle.stack != NONE  # The rest is IPython's, between the cell's statements.
        # It must be a problem even without the time that is a sync's or a slow step's fault.
        in_usual_step = outlier_steps(process.steps).index_at(idle.middle_ns) == NONE
        own = cost_of_idle(process, pieces & in_usual_step & (idle.cause == Cause.PYTHON))
        if not own.reaches(_LEAST_SHARE) or own.total_ns < _SMALLEST_COST_NS:
            return None
        start_ns = idle.start_ns[pieces]
        cost = cost_of_spans(process, start_ns, idle.end_ns[pieces], host.stack_at(start_ns))
        assert cost.worst_ns
        return cls(cost, cost.worst_ns[1] - cost.worst_ns[0], process.on_gpu)

    def beside(self, found: Found, index: int) -> Self | None:
        late = found["straggler"].get(index)
        return None if late and late.cost.line == self.cost.line else self

    def describe(self) -> Wording:
        state = "the GPU had nothing to do" if self.on_gpu else "no operator was running"
        return Wording(
            f"The host was in Python or another library while {state} for "
            f"{self.cost.share_in_words}, for up to {duration(self.longest_ns)} at a time. "
            f"{INFLATED}",
            "Move that work out of the loop, into DataLoader workers or into tensor operators. "
            "To see what it is inside a library, profile with --stack.",
            brief=Cause.PYTHON.phrase,
            hint="move it off the critical path",
        )
