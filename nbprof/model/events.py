"""Timed events, stored as columns."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from nbprof.model.columns import NONE, Ints, Mask, Spans, is_among
from nbprof.model.roles import Role


class Kind(IntEnum):
    OPERATOR = 0
    ANNOTATION = 1
    MODULE = 2
    PYTHON = 3
    RUNTIME = 4
    """A call into the GPU's runtime or driver, such as a launch."""
    OTHER = 5
    """Recorded, but neither host work nor device work: waits, profiler overhead, counters."""
    KERNEL = 6
    MEMCPY = 7
    MEMSET = 8


DEVICE_WORK = (Kind.KERNEL, Kind.MEMCPY, Kind.MEMSET)


@dataclass(frozen=True)
class Lane:
    """A host thread, or one stream of a device."""

    id: str
    device: int | None = None
    process: int | None = None
    """The operating system's id of the process."""


@dataclass(frozen=True, eq=False)
class Events(Spans):
    """One row for each span of time, in no particular order."""

    kind: Ints
    name: Ints
    """Index into `Trace.strings`."""
    lane: Ints
    """Index into `Trace.lanes`."""
    start_ns: Ints
    end_ns: Ints
    correlation: Ints
    """The id that a runtime call shares with the device work that it launched."""
    size_bytes: Ints
    sequence: Ints
    """The autograd number that a forward operator shares with its backward node."""
    forward_thread: Ints
    """For a backward node, the framework's id (above 0) of the thread that ran its forward."""
    shapes: Ints
    """Index into `Trace.strings` of an operator's input types and shapes."""
    details: Ints
    """Index into `Trace.details`."""
    external_id: Ints
    """Kineto's id of an operator, which the calls and device work inside it repeat. For
    XLA's work, its `run_id`, which the operations of one run of a jitted function share."""
    role: Ints
    """A `Role`."""
    family: Ints
    """A `Family`."""
    precision: Ints
    """A `Precision`."""
    symbol: Ints
    """Index into `Trace.strings` of a mangled kernel's plain name, or a jitted call's function."""
    place: Ints
    """For work inside compiled code, its origin in `Trace.compiled`."""

    @classmethod
    def of(cls, start_ns: ArrayLike, **given: ArrayLike) -> Events:
        """Build from the given columns. A scalar fills its column; one left out holds NONE."""
        count = np.size(start_ns)
        given["start_ns"] = start_ns
        columns = {name: np.empty(count, dtype) for name, dtype in _DTYPES.items()}
        for name, column in columns.items():
            column[:] = given.pop(name, NONE)
        assert not given, f"unknown columns: {given}"
        return cls(**columns)

    @property
    def on_device(self) -> Mask:
        """Which rows are device work: kernels, copies and memsets."""
        return self.is_a(*DEVICE_WORK)

    @property
    def is_call(self) -> Mask:
        """Which rows are the host's calls of an operator or of the GPU's runtime."""
        return self.is_a(Kind.OPERATOR, Kind.RUNTIME)

    def is_a(self, *kinds: Kind) -> Mask:
        return is_among(self.kind, kinds)

    def has(self, *roles: Role) -> Mask:
        return is_among(self.role, roles)

    def rows(self, kind: Kind) -> Ints:
        return np.flatnonzero(self.is_a(kind))


_DTYPES = {
    "kind": np.int8,
    "name": np.int32,
    "lane": np.int32,
    "start_ns": np.int64,
    "end_ns": np.int64,
    "correlation": np.int64,
    "size_bytes": np.int64,
    "sequence": np.int64,
    "forward_thread": np.int32,
    "shapes": np.int32,
    "details": np.int32,
    "external_id": np.int64,
    "role": np.int8,
    "family": np.int8,
    "precision": np.int8,
    "symbol": np.int32,
    "place": np.int32,
}


def launch_rows(events: Events) -> Ints:
    """For device work, the row of the runtime call that launched it. NONE for all else."""
    # By correlation alone: "External id" and flow events are wrong or absent in many traces.
    calls = np.flatnonzero((events.kind == Kind.RUNTIME) & (events.correlation != NONE))
    work = np.flatnonzero(events.on_device)
    call = last_match(events.correlation[calls], events.correlation[work])
    launch = np.full(len(events), NONE)
    launch[work[call != NONE]] = calls[call[call != NONE]]
    return launch


def last_match(keys: Ints, wanted: Ints) -> Ints:
    """The index of the last key that equals each wanted value, or NONE."""
    if not len(keys):
        return np.full(len(wanted), NONE)
    order = np.argsort(keys, kind="stable")
    candidate = order[(np.searchsorted(keys[order], wanted, "right") - 1).clip(0)]
    return np.where(keys[candidate] == wanted, candidate, NONE)
