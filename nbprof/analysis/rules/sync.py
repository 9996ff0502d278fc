"""The host waits for the GPU again and again, and the GPU then waits for the host."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.core.names import written_operators
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.rules.base import Rule, Wording
from nbprof.analysis.rules.cost import cost_of_idle
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import NONE, Mask, lookup, sum_by

_LEAST_SHARE = 0.05
_FEWEST_WAITS = 3


@dataclass(frozen=True)
class Sync(Rule):
    name = "sync"
    framework = "PyTorch"

    waits: int
    costliest_call: str

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        # What counts is the idle time that follows. A long wait alone means only a busy GPU.
        idle = process.idle
        pieces = (idle.wait != NONE) & ~np.isin(idle.wait, process.host.waits_for_bulk_copies)
        waits, cost = np.unique(idle.wait[pieces]), cost_of_idle(process, pieces)
        if not cost.reaches(_LEAST_SHARE) or process.in_window[waits].sum() < _FEWEST_WAITS:
            return None
        return cls(cost, len(waits), _costliest_call(process, pieces))

    def describe(self) -> Wording:
        return Wording(
            f"The host stopped to wait for the GPU {self.waits:,} times, most of all in "
            f"{self.costliest_call}. Refilling the empty queue left the GPU idle for "
            f"{self.cost.share_in_words}.",
            "Keep values on the GPU and read them less often: accumulate loss.detach() and call "
            ".item() once an epoch. print(), .cpu(), `if tensor:` and boolean masks wait too.",
            brief=Cause.SYNC.phrase,
            hint="read results less often",
        )


def _costliest_call(process: ProcessAnalysis, pieces: Mask) -> str:
    """Name the costliest sync by the operator that the user called, or else its runtime call."""
    trace, links, wait = process.trace, process.links, process.idle.wait[pieces]
    name = lookup(written_operators(trace, links.operators), links.operator[wait])
    name = np.where(name == NONE, trace.events.name[wait], name)
    by_name = sum_by(name, process.idle.duration_ns[pieces], len(trace.strings))
    return trace.strings[by_name.argmax()]
