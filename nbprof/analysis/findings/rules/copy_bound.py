"""The GPU spends its time moving data rather than computing."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import cost_of
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Found, Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import NONE
from nbprof.model.roles import DOWNLOADS, UPLOADS, Role
from nbprof.units import counted, size

_LEAST_SHARE = 0.20
_SHARE_BEYOND_PINNING = 0.5
"""Pinning about halves a copy. From this share on, the copies would still be the limit."""
_WITH_THE_HOST = (
    "Copy less: keep the data on the GPU between uses, or send it in a smaller type. Copies from "
    "pinned memory on a stream of their own can also overlap with compute."
)
_DIRECTIONS: dict[str, tuple[tuple[Role, ...], str]] = {
    "from the host": (UPLOADS, _WITH_THE_HOST),
    "to the host": (DOWNLOADS, _WITH_THE_HOST),
    "between GPUs": (
        (Role.PEER_COPY,),
        "Keep each tensor on the GPU that uses it, so that less has to cross between them.",
    ),
    "within GPU memory": (
        (Role.DEVICE_COPY,),
        "Write results where they are needed, or use views, instead of copying whole buffers.",
    ),
    "that only filled memory": (
        (Role.FILL,),
        "Reuse buffers without clearing them, where that is safe.",
    ),
}


@dataclass(frozen=True)
class CopyBound(Rule):
    name = "copy-bound"
    needs_idle_time = False

    copies: int
    moved_bytes: int | None
    direction: str | None
    """The one that took the longest."""

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        account = process.account
        pieces = account.has(Cause.COPY)
        if not (cost := cost_of(process, pieces)).reaches(_LEAST_SHARE):
            return None
        rows = np.unique(account.work[pieces])
        events = process.events.take(rows)
        each_ns = process.window.spans.covered_within(events.start_ns, events.end_ns)
        by_direction = {
            direction: each_ns[events.has(*roles)].sum()
            for direction, (roles, _) in _DIRECTIONS.items()
        }
        direction = max(by_direction, key=by_direction.__getitem__)
        sizes = events.size_bytes[each_ns > 0]
        moved = None if (sizes == NONE).any() else int(sizes.sum())
        return cls(cost, len(sizes), moved, direction if by_direction[direction] else None)

    def without_overlap(self, found: Found, index: int) -> Self | None:
        pageable = found["pageable-copy"].get(index)
        is_explained = pageable and 2 * pageable.cost.ns_by_cause.get(Cause.COPY, 0) > self.cost.ns
        return None if is_explained and self.cost.share < _SHARE_BEYOND_PINNING else self

    def describe(self, program: Program) -> Wording:
        moved = "" if self.moved_bytes is None else f" of {size(self.moved_bytes)} in all"
        longest = f" Those {self.direction} took the longest." if self.direction else ""
        return Wording(
            f"The GPU only copied, with no kernel running, for {self.cost.share_in_words}: "
            f"{counted(self.copies, 'copy', 'copies')}{moved}.{longest}",
            _DIRECTIONS[self.direction][1] if self.direction else "Copy less, or less often.",
            hint="Try copying less",
        )
