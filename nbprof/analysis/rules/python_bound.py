"""The host spends long stretches in Python, or asleep in it, with nothing queued."""

import numpy as np

from nbprof.analysis.evidence import Diagnosis, Evidence
from nbprof.analysis.idle import Cause
from nbprof.analysis.rules.step_jitter import slow_steps
from nbprof.analysis.rules.wording import INFLATED, share_of_time
from nbprof.model.events import NONE, Mask
from nbprof.units import duration

_LEAST_SHARE = 0.15
_SMALLEST_STAKE_NS = 10_000_000
_SHORTEST_STRETCH_NS = 500_000


def check(evidence: Evidence) -> Diagnosis | None:
    if not evidence.knows_idle_time or not evidence.host.dispatching.any():
        return None
    idle, pieces = evidence.idle, long_python_stretches(evidence)
    if evidence.trace.line_log:
        pieces &= idle.stack != NONE  # The rest is IPython's, between the cell's statements.
    # It must be a problem even without the time that is a sync's or an odd step's fault.
    usual = (idle.cause == Cause.PYTHON) & (slow_steps(evidence).index_at(idle.middle_ns) == NONE)
    own = evidence.idle_stake(pieces & usual)
    if not own.reaches(_LEAST_SHARE) or own.total_ns < _SMALLEST_STAKE_NS:
        return None
    start_ns = idle.start_ns[pieces]
    stake = evidence.stake(start_ns, idle.end_ns[pieces], evidence.host.stack_at(start_ns))
    assert stake.example_ns
    state = "the GPU had nothing to do" if evidence.on_gpu else "no operator was running"
    return Diagnosis(
        "python-bound",
        stake,
        f"The host was in Python or another library while {state} for "
        f"{share_of_time(evidence, stake)}, for up to "
        f"{duration(stake.example_ns[1] - stake.example_ns[0])} at a time. {INFLATED}",
        "Move that work out of the loop, into DataLoader workers or into tensor operators. "
        "To see what it is inside a library, profile with --stack.",
        brief="Python code",
        hint="move it off the critical path",
    )


def long_python_stretches(evidence: Evidence) -> Mask:
    """Which pieces of idle time fall in a long gap between the host's operators."""
    idle, calls = evidence.idle, evidence.busy_with(evidence.host.dispatching)
    gap_ns = np.append(calls.start_ns, evidence.trace.wall_ns) - np.append(0, calls.end_ns)
    gap = np.searchsorted(calls.end_ns, idle.start_ns, "right")
    stretches: Mask = idle.in_python & (gap_ns[gap] >= _SHORTEST_STRETCH_NS)
    return stretches
