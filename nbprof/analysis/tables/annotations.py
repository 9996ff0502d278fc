"""Host and GPU time by annotation, and by JAX's named scopes."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from nbprof.analysis.core.figures import Name, Total
from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.core.nesting import Nesting
from nbprof.analysis.tables.grouping import Groups, rows_of
from nbprof.analysis.tables.layers import has_layers
from nbprof.model.columns import NONE, sum_by
from nbprof.model.trace import Trace


@dataclass(frozen=True)
class AnnotationRow:
    name: Name
    count: Total
    cpu_ns: Total
    gpu_ns: Total
    """The work that was launched inside it, by autograd's thread too."""

    @property
    def order(self) -> tuple[int, int]:
        return -self.gpu_ns, -self.cpu_ns


def annotation_rows(trace: Trace, host: HostEvents, annotations: Nesting) -> list[AnnotationRow]:
    work = np.flatnonzero(trace.events.on_device & (host.time_ns != NONE))
    work = work[np.argsort(host.time_ns[work], kind="stable")]
    launched_ns = np.append(0, np.cumsum(trace.events.duration_ns[work]))
    first, stop = (
        np.searchsorted(host.time_ns[work], t) for t in (annotations.start_ns, annotations.end_ns)
    )
    by_name = Groups(annotations, annotations.name, len(trace.strings))
    count = by_name.own(annotations.rows != NONE)
    rows = rows_of(
        AnnotationRow,
        count,
        name=trace.strings,
        count=count,
        cpu_ns=by_name.once(annotations.duration_ns),
        gpu_ns=by_name.once(
            (launched_ns[stop] - launched_ns[first]) * host.is_driving[annotations.rows]
        ),
    )
    return rows + _scope_rows(trace)


def _scope_rows(trace: Trace) -> list[AnnotationRow]:
    """A scope is compiled away, so it has only the work that bears its name, and counts that."""
    events, counts, times_ns = trace.events, Counter[str](), Counter[str]()
    if has_layers(trace) or not any(each.scopes for each in trace.details):
        return []
    on_gpu = events.on_device.any()
    details = np.where(events.on_device | ~on_gpu, events.details, NONE)
    sums = (sum_by(details, each, len(trace.details)).tolist() for each in (1, events.duration_ns))
    for each, count, time_ns in zip(trace.details, *sums, strict=True):
        counts.update(dict.fromkeys(each.scopes or (), count))
        times_ns.update(dict.fromkeys(each.scopes or (), time_ns))
    return [
        AnnotationRow(name, count, *((0, times_ns[name]) if on_gpu else (times_ns[name], 0)))
        for name, count in counts.items()
        if count
    ]
