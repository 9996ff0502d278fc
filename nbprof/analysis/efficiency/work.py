"""The modelled work of a set of operators, and the rates that follow from it."""

from __future__ import annotations

from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from nbprof.model.columns import NONE, Floats, Ints
from nbprof.units import byte_rate, flop_rate

RATE_COLUMNS: dict[str, Any] = {
    "flops": "Float64",
    "bytes": "Int64",
    "flops_per_second": "Float64",
    "bytes_per_second": "Float64",
    "peak_share": "Float64",
    "bound": object,
    "covered_share": "Float64",
}


class Workload(NamedTuple):
    """Sums over operators. Times are on the GPU, or on the host in a run with no GPU work."""

    flops: float = 0
    bytes: float = 0
    ns: float = 0
    """The time of the operators that have a formula."""
    arithmetic_ns: float = 0
    """The part of `ns` that has FLOPs."""
    rated_ns: float = 0
    """The part of `ns` whose roof is known."""
    roof_ns: float = 0
    """What that part would take at the roof."""
    compute_bound_ns: float = 0
    memory_bound_ns: float = 0
    all_ns: float = 0
    """The time of the whole row, with or without a formula."""

    @property
    def peak_share(self) -> float | None:
        return self.roof_ns / self.rated_ns if 2 * self.rated_ns > self.ns else None

    @property
    def covered_share(self) -> float | None:
        return min(1, self.ns / self.all_ns) if self.ns and self.all_ns else None

    @property
    def bound(self) -> Literal["compute", "memory"] | None:
        if 2 * (self.compute_bound_ns + self.memory_bound_ns) <= self.ns:
            return None
        return "compute" if self.compute_bound_ns >= self.memory_bound_ns else "memory"

    @property
    def flops_per_second(self) -> float | None:
        return self.flops * 1e9 / self.ns if self.flops and self.ns else None

    @property
    def bytes_per_second(self) -> float | None:
        return self.bytes * 1e9 / self.ns if self.ns else None

    @property
    def rate_in_words(self) -> str:
        """Give the rate of arithmetic, unless nearly all the time only moved data."""
        if 4 * self.arithmetic_ns > self.ns:
            return flop_rate(self.flops_per_second or 0)
        return byte_rate(self.bytes_per_second) if self.bytes_per_second else ""

    def rates(self) -> dict[str, Any]:
        totals = {"flops": round(self.flops) or None, "bytes": round(self.bytes) or None}
        return {name: getattr(self, name) for name in RATE_COLUMNS} | totals


def total_work(parts: list[Workload]) -> Workload:
    return Workload(*map(sum, zip(*parts, strict=True)))


TotalWork: TypeAlias = Annotated[Workload, total_work]


def work_by(group: Ints, values: Floats, size: int) -> Floats:
    """Sum rows of Workload's fields for each group below `size`, ignoring group NONE."""
    index = np.where(group == NONE, size, group)
    sums: Floats = np.column_stack([np.bincount(index, each, size + 1) for each in values.T])
    return sums[:size]
