"""The host waits for the GPU again and again, and the GPU then waits for the host."""

import numpy as np

from nbprof.analysis.evidence import Diagnosis, Evidence
from nbprof.analysis.names import written_operators
from nbprof.analysis.rules.pageable_copy import waits_for_bulk_copies
from nbprof.analysis.rules.wording import share_of_time
from nbprof.analysis.trees import lookup, sum_by
from nbprof.model.events import NONE, Mask

_LEAST_SHARE = 0.05
_FEWEST_WAITS = 3


def check(evidence: Evidence) -> Diagnosis | None:
    if not evidence.knows_idle_time:
        return None
    # What counts is the idle time that follows. A long wait alone means only a busy GPU.
    idle = evidence.idle
    pieces = (idle.wait != NONE) & ~np.isin(idle.wait, waits_for_bulk_copies(evidence))
    waits = np.unique(idle.wait[pieces])
    stake = evidence.idle_stake(pieces)
    if not stake.reaches(_LEAST_SHARE) or evidence.is_judged[waits].sum() < _FEWEST_WAITS:
        return None
    return Diagnosis(
        "sync",
        stake,
        f"The host stopped to wait for the GPU {len(waits):,} times, most of all in "
        f"{_costliest_call(evidence, pieces)}. Refilling the empty queue left the GPU idle for "
        f"{share_of_time(evidence, stake)}.",
        "Keep values on the GPU and read them less often: accumulate loss.detach() and call "
        ".item() once an epoch. print(), .cpu(), `if tensor:` and boolean masks wait too.",
        brief="refilling the queue after waits for the GPU",
        hint="read results less often",
    )


def _costliest_call(evidence: Evidence, pieces: Mask) -> str:
    """The outermost operator, which is the one that the user wrote, or else the runtime call."""
    trace, links, wait = evidence.trace, evidence.links, evidence.idle.wait[pieces]
    name = lookup(written_operators(trace, links.operators), links.operator[wait])
    name = np.where(name == NONE, trace.events.name[wait], name)
    by_name = sum_by(name, evidence.idle.duration_ns[pieces], len(trace.strings))
    return trace.strings[by_name.argmax()]
