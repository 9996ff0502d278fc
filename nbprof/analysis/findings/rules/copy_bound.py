"""The GPU spends its time moving data rather than computing."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import cost_of
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.time.causes import Cause
from nbprof.model.columns import NONE
from nbprof.model.events import Kind
from nbprof.model.roles import DOWNLOADS, UPLOADS, Role
from nbprof.units import counted, size

_LEAST_SHARE = 0.20
_NEARLY_ALL = 0.8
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
    is_set_up: bool
    """Whether they are uploads that come before the first kernel."""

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
        kernels_ns = process.events.start_ns[process.events.is_a(Kind.KERNEL)]
        is_early = events.has(*UPLOADS) & (
            events.end_ns <= (kernels_ns.min() if len(kernels_ns) else 0)
        )
        is_set_up = each_ns[is_early].sum() >= _NEARLY_ALL * each_ns.sum()
        named = direction if by_direction[direction] else None
        return cls(cost, len(sizes), moved, named, bool(is_set_up))

    def describe(self, program: Program) -> Wording:
        moved = "" if self.moved_bytes is None else f" of {size(self.moved_bytes)} in all"
        longest = f" Those {self.direction} took the longest." if self.direction else ""
        copies = f"{counted(self.copies, 'copy', 'copies')}{moved}"
        if self.is_set_up:
            return Wording(
                "Data is uploaded once, as set-up",
                f"{copies} came before the first kernel, as a model's weights do.",
                "A process pays this once. Record only the work that follows.",
                brief="uploading data before the first kernel",
            )
        return Wording(
            "The GPU copies data and computes nothing meanwhile",
            f"There were {copies}.{longest}",
            _DIRECTIONS[self.direction][1] if self.direction else "Copy less, or less often.",
        )
