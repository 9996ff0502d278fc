"""What the rows and spans of an XLA profile mean, whether it came as JSON or as an XPlane."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbprof.formats.batches import Memo
from nbprof.formats.builder import TraceBuilder
from nbprof.model.columns import NONE, Mask
from nbprof.model.events import Events, Kind
from nbprof.model.trace import Trace

GPU = re.compile(r"/device:GPU:(\d{1,9})")
_OTHER_DEVICE = re.compile(r"/device:(?!GPU|CPU|CUSTOM)([A-Z]+)")
_STREAM = re.compile(r"Stream #(\d+)")
_SIZE = re.compile(r"\b(?:size|num_bytes):(\d{1,18})")
_API_CALL = re.compile(r"(?:cu|cuda|hip)[A-Z]|Mem|CudaGraph|Host(Unr|R)egister")
_COMPILER_THREAD = re.compile("compil|codegen", re.IGNORECASE)
_BOOKKEEPING = ("ThreadpoolListener::", "end: ")


class Track(NamedTuple):
    process: str
    thread: str
    key: tuple[str, str]
    """The ids of the process and the thread."""


def kind_from_arguments(memcpy_details: object, memset_details: object, step_num: object) -> Kind:
    if memcpy_details is not None:
        return Kind.MEMCPY
    if memset_details is not None:
        return Kind.MEMSET
    return Kind.OPERATOR if step_num is None else Kind.ANNOTATION


def transfer_size(details: object) -> int:
    found = _SIZE.search(details) if isinstance(details, str) else None
    return int(found[1]) if found else NONE


def build_trace(
    builder: TraceBuilder,
    events: Events,
    rows: Sequence[Track],
    processes: Iterable[str],
    **fields: Any,
) -> Trace:
    """In `events`, `lane` indexes `rows`, and `kind` is all that their own arguments say."""
    meanings = [_meaning(builder, row) for row in rows]
    lane, on_device, compiles = np.array(meanings, np.int32).reshape(-1, 3)[events.lane].T
    events = dataclasses.replace(events, lane=lane)
    events = _interpret(events, on_device.astype(bool), compiles.astype(bool), builder)
    others = {found[1] for name in processes if (found := _OTHER_DEVICE.search(name))}
    builder.warnings += [f"Work on {kind} devices is not shown." for kind in sorted(others)]
    is_noise = np.array([text.startswith(_BOOKKEEPING) for text in builder.strings], bool)
    kept = (lane != NONE) & ~is_noise[events.name]
    return builder.build(events.take(kept), framework="XLA", **fields)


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
    return dataclasses.replace(events, kind=kind, name=name)
