"""Batches are copied through pageable memory, which blocks the host and overlaps nothing."""

import re

import numpy as np

from nbprof.analysis.evidence import Diagnosis, Evidence
from nbprof.analysis.names import named
from nbprof.analysis.rules.wording import share_of_time
from nbprof.model.events import NONE, Ints, Kind, Mask
from nbprof.units import duration, size

_LEAST_SHARE = 0.05
_SMALLEST_BULK_BYTES = 256 << 10
_FEWEST_BURSTS = 3
_PAGEABLE = re.compile("Pageable")


def check(evidence: Evidence) -> Diagnosis | None:
    events, idle = evidence.trace.events, evidence.idle
    copies = _bulk_copies(evidence)
    judged = copies & evidence.is_judged
    # Loading a model is one burst of copies. Batches come between the kernels.
    kernels = evidence.busy_with(events.kind == Kind.KERNEL)
    bursts = np.unique(np.searchsorted(kernels.start_ns, events.start_ns[judged]))
    if not evidence.knows_idle_time or len(bursts) < _FEWEST_BURSTS:
        return None
    hidden_ns = kernels.covered_within(events.start_ns[copies], events.end_ns[copies])
    exposed = copies.copy()
    exposed[copies] = hidden_ns < events.duration_ns[copies] / 2
    stake = evidence.idle_stake(np.isin(idle.wait, waits_for_bulk_copies(evidence)), exposed)
    if not stake.reaches(_LEAST_SHARE):
        return None
    return Diagnosis(
        "pageable-copy",
        stake,
        f"{int(copies.sum()):,} copies moved {size(int(events.size_bytes[copies].sum()))} through "
        f"pageable memory in {duration(int(events.duration_ns[copies].sum()))}. With the waits "
        f"that they force, they kept kernels from running for {share_of_time(evidence, stake)}.",
        "Pin the host memory (DataLoader(pin_memory=True) or .pin_memory()) and copy with "
        "non_blocking=True, or keep the data on the GPU.",
        brief="copying through pageable memory",
        hint="try pin_memory with non_blocking",
        is_device_work=True,
    )


def waits_for_bulk_copies(evidence: Evidence) -> Ints:
    """The rows of the calls that make those copies, and of the syncs in the same operators."""
    links, copies = evidence.links, _bulk_copies(evidence)
    operators = links.operator[copies]
    waits = evidence.host.waiting & np.isin(links.operator, operators[operators != NONE])
    launches = links.launch[copies]
    return np.union1d(np.flatnonzero(waits), launches[launches != NONE])


def _bulk_copies(evidence: Evidence) -> Mask:
    is_large = evidence.trace.events.size_bytes >= _SMALLEST_BULK_BYTES
    return named(evidence.trace, Kind.MEMCPY, _PAGEABLE) & is_large
