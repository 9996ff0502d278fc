"""Which variable holds the memory by which a run grew."""

from __future__ import annotations

import re
from collections.abc import Sequence

from nbprof.analysis.time.trends import Growth
from nbprof.model.holders import Holder

_OF_A_MODEL = re.compile(r"\.(weight|bias|grad)\b|\.state\[|\.param_groups\[")
_LEAST_SHARE = 0.6


def holder_of(growth: Growth, holders: Sequence[Holder], device: str) -> str | None:
    """It must be the only one with about that much, in about a tensor for each step."""

    def could_be(holder: Holder) -> bool:
        kept = [s for s in holder.storages if s.in_graph or not _OF_A_MODEL.search(s.path)]
        has_enough = sum(each.bytes for each in kept) >= _LEAST_SHARE * growth.grown_bytes
        return has_enough and 2 * len(kept) * growth.bytes_per_step >= growth.grown_bytes

    names = [each.name for each in holders if each.device == device and could_be(each)]
    return names[0] if len(names) == 1 else None
