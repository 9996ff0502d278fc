"""Filling in the events' labels, once for each distinct name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nbprof.formats.labels import gpu, host
from nbprof.formats.labels.program import described
from nbprof.model.columns import NONE, Ints, lookup
from nbprof.model.events import Kind, launch_rows
from nbprof.model.intervals import Intervals
from nbprof.model.roles import Family, Role
from nbprof.model.trace import Trace
from nbprof.source.mangling import demangled

_ROLE_OF: dict[Kind, Callable[[str], Role | None]] = {
    Kind.OPERATOR: host.operator_role,
    Kind.ANNOTATION: host.span_role,
    Kind.PYTHON: host.frame_role,
    Kind.RUNTIME: gpu.CALLS.label,
    Kind.OTHER: gpu.OVERHEADS.label,
    Kind.MEMCPY: gpu.COPIES.label,
    Kind.MEMSET: lambda name: Role.FILL,
}
_XLA_ROLE_OF = _ROLE_OF | {Kind.OPERATOR: host.XLA_SPANS.label, Kind.PYTHON: host.XLA_FRAMES.label}


def labelled(trace: Trace, has_own_spans: bool = False) -> Trace:
    """Label the events, and describe the program. A role that the reader has set stays.

    `has_own_spans` is for a file of nbprof's in which its own spans have no role.
    """
    events, strings = trace.events, list(trace.strings)
    key = events.kind.astype(np.intp) * len(strings) + events.name
    shape = len(Kind), len(strings)
    is_used = np.bincount(key, minlength=shape[0] * shape[1]).reshape(shape) > 0
    used = {kind: np.flatnonzero(is_used[kind]).tolist() for kind in Kind}
    role, family, precision = (np.full(shape, NONE, np.int8) for _ in range(3))
    symbol = np.full(shape, NONE, np.int32)

    def put(table: Ints, kind: Kind, label_of: Callable[[str], int | None]) -> None:
        for name in used[kind]:
            if (label := label_of(strings[name])) is not None:
                table[kind, name] = label

    def added(text: str) -> int:
        strings.append(text)
        return len(strings) - 1

    for kind, role_of in (_XLA_ROLE_OF if trace.provenance.is_xla else _ROLE_OF).items():
        put(role, kind, role_of)
    if has_own_spans:
        put(role, Kind.ANNOTATION, host.own_span_role)
    put(family, Kind.OPERATOR, host.OPERATOR_FAMILIES.label)
    for name in np.flatnonzero(role[Kind.OPERATOR] == Role.JIT_CALL).tolist():
        symbol[Kind.OPERATOR, name] = added(host.jitted_function(strings[name]))
    for name in used[Kind.KERNEL]:
        text, at = demangled(strings[name]), (Kind.KERNEL, name)
        symbol[at] = NONE if text == strings[name] else added(text)
        labels = (NONE if each is None else each for each in gpu.kernel_labels(text))
        role[at], family[at], precision[at] = labels

    roles = np.where(events.role == NONE, role.ravel()[key], events.role)
    families = family.ravel()[key]
    _name_collectives(trace, roles, np.flatnonzero(families == Family.COLLECTIVES.value))
    events = replace(
        events,
        role=roles,
        family=families,
        precision=precision.ravel()[key],
        symbol=symbol.ravel()[key],
    )
    names = {kind: [strings[name] for name in used[kind]] for kind in Kind}
    provenance = described(trace.provenance, names)
    return replace(trace, events=events, strings=tuple(strings), provenance=provenance)


def _name_collectives(trace: Trace, roles: Ints, rows: Ints) -> None:
    """Go by a collective's recorded name if it has one, since NCCL's kernels can be generic."""
    details = trace.events.details[rows]
    told = np.full(len(trace.details) + 1, NONE)
    for index in np.unique(details[details != NONE]).tolist():
        if (collective := trace.details[index].collective) and collective.name:
            told[index] = gpu.collective_kind(collective.name)
    roles[rows] = np.where(told[details] == NONE, roles[rows], told[details])
    # NCCL makes an all-to-all of sends and receives. Then only PyTorch's span has its name.
    if len(rows := rows[(roles[rows] == Role.SEND_RECV) & (told[details] == NONE)]):
        events = trace.events
        is_exchange = np.array([text == "nccl:all_to_all" for text in trace.strings], bool)
        exchanges = Intervals.of(
            events, is_exchange[events.name] & events.is_a(Kind.ANNOTATION, Kind.OPERATOR)
        )
        launched_ns = lookup(events.start_ns, launch_rows(events)[rows])
        roles[rows[exchanges.holds(launched_ns)]] = Role.ALL_TO_ALL
