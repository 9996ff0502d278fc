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
_SHORTEST_BULK_NS = 25_000
"""For a copy of unknown size."""
_FEWEST_BURSTS = 3
_PAGEABLE = re.compile("Pageable")
# ROCm does not say whether the host's memory was pinned, only whether the call blocked.
_ROCM_HOST_COPY = re.compile(r"\(Host -> Device|Device -> Host\)")
_ROCM_BLOCKING_CALL = re.compile("^hipMemcpy(WithStream)?$")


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
    is_pageable = named(evidence.trace, Kind.MEMCPY, _PAGEABLE).any()
    how = "through pageable memory" if is_pageable else "while the host waited"
    sizes = events.size_bytes[copies]
    moved = "data" if (sizes == NONE).any() else size(int(sizes.sum()))
    return Diagnosis(
        "pageable-copy",
        stake,
        f"{int(copies.sum()):,} copies moved {moved} {how} "
        f"in {duration(int(events.duration_ns[copies].sum()))}. With the waits "
        f"that they force, they kept kernels from running for {share_of_time(evidence, stake)}.",
        "Pin the host memory (DataLoader(pin_memory=True) or .pin_memory()) and copy with "
        "non_blocking=True, or keep the data on the GPU.",
        brief=f"copying {how}",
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
    trace, events, launch = evidence.trace, evidence.trace.events, evidence.links.launch
    is_large = events.size_bytes >= _SMALLEST_BULK_BYTES
    is_large |= (events.size_bytes == NONE) & (events.duration_ns >= _SHORTEST_BULK_NS)
    blocks = named(trace, Kind.RUNTIME, _ROCM_BLOCKING_CALL)[launch] & (launch != NONE)
    blocks &= named(trace, Kind.MEMCPY, _ROCM_HOST_COPY)
    copies: Mask = (named(trace, Kind.MEMCPY, _PAGEABLE) | blocks) & is_large
    return copies
