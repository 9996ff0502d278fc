"""What the rows and spans of an XLA profile mean, whether it came as JSON or as an XPlane."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from nbprof.formats.batches import Memo, integers, natural
from nbprof.formats.builder import TraceBuilder
from nbprof.model.columns import NONE, Ints, Mask
from nbprof.model.details import Details, Launch
from nbprof.model.events import Events, Kind
from nbprof.model.trace import Trace

GPU = re.compile(r"/device:GPU:(\d{1,9})")
_OTHER_DEVICE = re.compile(r"/device:(?!GPU|CPU|CUSTOM)([A-Z]+)")
_STREAM = re.compile(r"Stream #(\d+)")
_SIZE = re.compile(r"\b(?:size|num_bytes):(\d{1,18})")
_API_CALL = re.compile(r"(?:cu|cuda|hip)[A-Z]|Mem|CudaGraph|Host(Unr|R)egister")
_COMPILER_THREAD = re.compile("compil|codegen", re.IGNORECASE)
_RESOURCES = ("regs", "static_shared", "dynamic_shared")
_MOST_REGISTERS = 512
_BOOKKEEPING = ("ThreadpoolListener::", "end: ")


class Track(NamedTuple):
    process: str
    thread: str
    key: tuple[str, str]
    """The ids of the process and the thread."""


class Args(Struct, gc=False):
    """The arguments that nbprof reads, which an XPlane calls stats."""

    name: Any = None
    correlation_id: Any = NONE
    memcpy_details: Any = None
    memset_details: Any = None
    kernel_details: Any = None
    step_num: Any = None


NO_ARGS = Args()


def span_columns(builder: TraceBuilder, args: Sequence[Args]) -> dict[str, Ints]:
    """Make the columns of Events that come from the spans' arguments."""
    launches = (isinstance(a.kernel_details, str) and _launch(a.kernel_details) for a in args)
    return {
        "kind": integers([_kind(a) for a in args]),
        "correlation": integers([a.correlation_id for a in args]),
        "size_bytes": integers(
            [_transfer_size(a.memcpy_details or a.memset_details) for a in args]
        ),
        "details": integers([builder.details[each] if each else NONE for each in launches]),
    }


def _kind(args: Args) -> Kind:
    if args.memcpy_details is not None:
        return Kind.MEMCPY
    if args.memset_details is not None:
        return Kind.MEMSET
    return Kind.OPERATOR if args.step_num is None else Kind.ANNOTATION


def _transfer_size(details: object) -> int:
    found = _SIZE.search(details) if isinstance(details, str) else None
    return int(found[1]) if found else NONE


@lru_cache(maxsize=4096)
def _launch(text: str) -> Details | None:
    """Parse a text such as "regs:22 static_shared:0 grid:8,1,1 block:128,1,1 occ_pct:100"."""
    found = dict(re.findall(r"(\w{1,20}):(\d{1,10}(?:,\d{1,10},\d{1,10}|\.\d+)?)(?!\S)", text))
    grid, block = (
        tuple(map(int, found[key].split(","))) if "," in found.get(key, "") else None
        for key in ("grid", "block")
    )
    registers, static, dynamic = (natural(found.get(key)) for key in _RESOURCES)
    shared = None if static is None or dynamic is None else static + dynamic
    occupancy = None if "," in found.get("occ_pct", ",") else float(found["occ_pct"])
    launch = Launch(grid, block, registers, shared, occupancy)
    if (registers or 0) > _MOST_REGISTERS:  # On ROCm, XLA leaves the other figures uninitialised.
        launch = Launch(grid, block)
    return None if launch == Launch() else Details(launch=launch)


def build_trace(
    builder: TraceBuilder,
    events: Events,
    rows: Sequence[Track],
    processes: Iterable[str],
    pid: int | None = None,
    **fields: Any,
) -> Trace:
    """Make the Trace from events whose `lane` indexes `rows` and whose `kind` is provisional."""
    meanings = [_meaning(builder, row) for row in rows]
    lane, on_device, compiles = np.array(meanings, np.int32).reshape(-1, 3)[events.lane].T
    events = replace(events, lane=lane)
    events = _interpret(events, on_device.astype(bool), compiles.astype(bool), builder)
    others = {found[1] for name in processes if (found := _OTHER_DEVICE.search(name))}
    builder.unread_device = " and ".join(sorted(others)) or None
    is_noise = np.array([text.startswith(_BOOKKEEPING) for text in builder.strings], bool)
    kept = (lane != NONE) & ~is_noise[events.name]
    trace = builder.build(events.take(kept), framework="XLA", **fields)
    # The "pid" of XLA's JSON only numbers its planes.
    return replace(trace, lanes=tuple(replace(each, process=pid) for each in trace.lanes))


def _meaning(builder: TraceBuilder, row: Track) -> tuple[int, bool, bool]:
    """The row's lane or NONE, whether it is a stream, and whether it is one of the compiler's."""
    if "/host:" in row.process:
        return builder.threads[row.key], False, bool(_COMPILER_THREAD.search(row.thread))
    # A GPU's other rows, such as "XLA Ops" and "Steps", repeat the work of its streams.
    if (gpu := GPU.search(row.process)) and (stream := _STREAM.match(row.thread)):
        return builder.stream_lane(int(gpu[1]), stream[1]), True, False
    return NONE, False, False


def _interpret(events: Events, on_device: Mask, compiles: Mask, builder: TraceBuilder) -> Events:
    strings = list(builder.strings)
    is_transfer = events.on_device
    is_frame = np.array([text.startswith("$") for text in strings], bool)[events.name]
    is_call = ~on_device & (events.correlation != NONE)
    kind = np.select(
        [on_device & is_transfer, on_device, is_call | is_transfer, is_frame, compiles],
        [events.kind, Kind.KERNEL, Kind.RUNTIME, Kind.PYTHON, Kind.OTHER],
        default=events.kind,
    ).astype(events.kind.dtype)

    def call_name(name: int) -> int:
        # A launch bears the name of its kernel, and would be mistaken for it.
        text = strings[name]
        return name if _API_CALL.match(text) else builder.strings[f"LaunchKernel {text}"]

    name, launches = events.name.copy(), is_call & ~is_transfer
    name[launches] = Memo[int](call_name).column(name[launches].tolist())
    return replace(events, kind=kind, name=name)
