"""Which variable holds the memory by which a run grew."""

from __future__ import annotations

import re
from collections.abc import Sequence

from nbprof.analysis.time.trends import Growth
from nbprof.model.holders import Holder

_OF_A_MODEL = re.compile(r"\.(weight|bias|grad)\b|\.state\[|\.param_groups\[")
_LEAST_SHARE, _MOST_SHARE = 0.6, 1.5
_FEWEST_TENSORS = 8


def is_still_held(growth: Growth, allocated_bytes: int) -> bool:
    """What a function's own variables held is gone once it has returned."""
    return growth.last_bytes - allocated_bytes < _LEAST_SHARE * growth.grown_bytes


def holder_of(growth: Growth, holders: Sequence[Holder], device: str) -> str | None:
    """It must be the only one with enough, in many tensors, or the only one with about as much."""
    shares = {}
    for holder in holders:
        kept = [s for s in holder.storages if s.in_graph or not _OF_A_MODEL.search(s.path)]
        share = sum(each.bytes for each in kept) / growth.grown_bytes
        if holder.device == device and share >= _LEAST_SHARE and len(kept) >= _FEWEST_TENSORS:
            shares[holder.name] = share
    names = [name for name, share in shares.items() if len(shares) == 1 or share <= _MOST_SHARE]
    return names[0] if len(names) == 1 else None
