"""Matching CUDA's device numbers to NVML's, which ignore the mask and can be in another order."""

from __future__ import annotations

import re
from collections.abc import Sequence

_INDEX = re.compile(r"\s*\+?(\d+)")


def match_by_uuid(
    cuda_uuids: Sequence[str | None], nvml_uuids: Sequence[str | None]
) -> dict[int, int]:
    """Map the NVML position of each device that CUDA can see to its CUDA index."""
    position_of = {uuid[4:]: position for position, uuid in enumerate(nvml_uuids) if uuid}
    matched = {position_of[uuid]: i for i, uuid in enumerate(cuda_uuids) if uuid in position_of}
    # A lost GPU does not give its UUID, but may be the only candidate left.
    nameless = [position for position, uuid in enumerate(nvml_uuids) if uuid is None]
    unmatched = [index for index in range(len(cuda_uuids)) if index not in matched.values()]
    if len(nameless) == len(unmatched) == 1:
        matched[nameless[0]] = unmatched[0]
    return matched


def guess_from_mask(mask: str | None, nvml_uuids: Sequence[str | None]) -> dict[int, int]:
    """Guess CUDA indices by NVML position from the mask, assuming that CUDA keeps NVML's order."""
    gpus = [p for p, uuid in enumerate(nvml_uuids) if not (uuid or "").startswith("MIG-")]
    chosen: list[int] = gpus if mask is None else []
    for entry in [] if mask is None else mask.split(","):
        if index := _INDEX.match(entry):
            found = gpus[int(index[1]) :][:1]
        else:
            prefix = entry.strip()
            found = [
                p for p, uuid in enumerate(nvml_uuids) if prefix and (uuid or "").startswith(prefix)
            ]
        if len(found) != 1:  # An invalid entry hides itself and all after it.
            break
        if found[0] in chosen:  # A repeat hides everything.
            return {}
        chosen.append(found[0])
    return {position: index for index, position in enumerate(chosen)}
