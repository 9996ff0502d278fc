"""The collectives by kind: their size, their time, and the bandwidth that they reached."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from nbprof.analysis.core.figures import Name, Total, TotalIfKnown
from nbprof.model.columns import NONE, Columns, Ints
from nbprof.model.details import Collective
from nbprof.model.events import Events
from nbprof.model.roles import COLLECTIVES
from nbprof.model.trace import Trace

OTHER_KIND = "other"
KINDS = (*(role.name.lower() for role in COLLECTIVES[:-1]), OTHER_KIND)
_PASSES = {
    "all_reduce": 2,
    "all_gather": 1,
    "reduce_scatter": 1,
    "all_to_all": 1,
    "gather": 1,
    "scatter": 1,
}
"""How often all but a rank's own part of the data crosses its link. This is NCCL's convention."""


@dataclass(frozen=True, eq=False)
class CollectiveCalls(Columns):
    row: Ints
    kind: Ints
    """Index into KINDS."""
    size_bytes: Ints
    bus_bytes: Ints
    """What each rank's link had to carry. Like the size, it is NONE if that was not recorded."""


@dataclass(frozen=True)
class CollectiveRow:
    name: Name
    count: Total
    bytes: TotalIfKnown
    total_ns: Total
    max_ns: Annotated[int, max]
    exposed_ns: Total
    bus_bytes: TotalIfKnown
    sized_ns: Total
    """The time of those that `bus_bytes` counts."""
    bus_bytes_per_second: float | None = field(init=False)

    def __post_init__(self) -> None:
        rate = self.bus_bytes * 1e9 / self.sized_ns if self.bus_bytes and self.sized_ns else None
        object.__setattr__(self, "bus_bytes_per_second", rate)

    @property
    def order(self) -> tuple[int, str]:
        return -self.total_ns, self.name


def collective_calls(trace: Trace, rows: Ints) -> CollectiveCalls:
    events, base = trace.events, len(trace.details) + 1
    keys = (events.role[rows].astype(np.int64) - COLLECTIVES[0]) * base + events.details[rows] + 1
    pairs, index = np.unique(keys, return_inverse=True)
    facts = [
        _facts(
            KINDS[key // base],
            trace.details[key % base - 1].collective if key % base else None,
        )
        for key in pairs.tolist()
    ]
    return CollectiveCalls(rows, *np.array(facts, np.int64).reshape(-1, 3)[index].T)


def _facts(kind: str, told: Collective | None) -> tuple[int, int, int]:
    told = told or Collective()
    size, ranks = max(told.bytes_in or 0, told.bytes_out or 0), told.group_size
    bus = size
    if kind in _PASSES:
        bus = size * _PASSES[kind] * (ranks - 1) // ranks if ranks else 0
    return KINDS.index(kind), size or NONE, bus or NONE


def collective_table(
    events: Events, calls: CollectiveCalls, exposed_ns: Ints
) -> list[CollectiveRow]:
    table = []
    for kind in np.unique(calls.kind).tolist():
        chosen = calls.kind == kind
        own, each_ns = calls.take(chosen), events.duration_ns[calls.row[chosen]]
        table.append(
            CollectiveRow(
                name=KINDS[kind],
                count=len(own),
                bytes=int(own.size_bytes.clip(0).sum()) or None,
                total_ns=int(each_ns.sum()),
                max_ns=int(each_ns.max()),
                exposed_ns=int(exposed_ns[chosen].sum()),
                bus_bytes=int(own.bus_bytes.clip(0).sum()) or None,
                sized_ns=int(each_ns[own.bus_bytes != NONE].sum()),
            )
        )
    return table
