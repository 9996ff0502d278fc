"""The table of modules for TensorFlow and for Keras on JAX, from the scopes of their operations.

No layer is called while a graph runs, so a row is the sum of its operations, on all threads.
"""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np

from nbprof.analysis.core.links import Links
from nbprof.analysis.efficiency.work import Workload
from nbprof.analysis.tables.attribution import ModuleRow
from nbprof.model.columns import NONE, distinct_rows, sum_by
from nbprof.model.trace import Trace

_Path = tuple[str, ...]


def has_layers(trace: Trace) -> bool:
    return bool(trace.facts.layers) or trace.provenance.framework == "TensorFlow"


def layer_name(path: _Path, class_name: str | None) -> str:
    return ".".join(path) + (f" ({class_name})" if class_name else "")


def layer_rows(trace: Trace, links: Links) -> list[ModuleRow]:
    """In a file, a layer has no class."""
    events, operators = trace.events, links.operators
    on_device = events.on_device
    time_ns = np.where(on_device, events.duration_ns, 0)
    time_ns[operators.rows[operators.rows != NONE]] = operators.self_ns()[operators.rows != NONE]
    rows = np.flatnonzero((events.details != NONE) & (time_ns > 0))
    group, examples = distinct_rows(events.details[rows], events.name[rows])
    counts, sums_ns = (sum_by(group, each, len(examples)).tolist() for each in (1, time_ns[rows]))
    classes = {each.path: each.class_name for each in trace.facts.layers}
    known = classes or {
        each.scopes[: end + 1]: ""
        for each in trace.details
        if each.scopes and each.phase == "forward" and "ReadVariableOp" not in (each.hlo_op or "")
        for end in range(len(each.scopes))
    }
    figures = defaultdict[_Path, Counter[str]](Counter)
    calls = defaultdict[_Path, dict[int | None, list[tuple[int, int]]]](lambda: defaultdict(list))
    for row, count, ns in zip(rows[examples].tolist(), counts, sums_ns, strict=True):
        details = trace.details[events.details[row]]
        scopes, is_backward = details.scopes or (), details.phase == "backward"
        paths = [path for end in range(len(scopes)) if (path := scopes[: end + 1]) in known]
        where = "gpu_ns" if on_device[row] else "cpu_ns"
        for path in paths:
            figures[path][f"backward_{where}" if is_backward else where] += ns
            figures[path][f"self_{where}"] += ns * (path == paths[-1])
            calls[path][details.program_id] += [(ns, count)] * (not is_backward)

    def name(path: _Path) -> str:
        return layer_name(path, known[path])

    names = [f"{kind}{where}_ns" for kind in ("", "backward_", "self_") for where in ("cpu", "gpu")]
    return [
        ModuleRow(
            name(path),
            name(path[:-1]) if path[1:] else None,
            sum(_runs(program, each) for program, each in calls[path].items() if each),
            work=Workload(),
            **{each: own[each] for each in names},
        )
        for path, own in figures.items()
    ]


def _runs(program: int | None, operations: list[tuple[int, int]]) -> int:
    """Each has its time and count. XLA repeats some, and TensorFlow drops cheap ones."""
    return max(operations)[1] if program is None else min(count for _, count in operations)
