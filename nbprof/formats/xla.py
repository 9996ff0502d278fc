"""The reader for the trace JSON of JAX and TensorFlow.

Its events have no category. What one means depends on the names of its process and thread, which
may come anywhere in the file, so spans are gathered first and interpreted at the end.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from msgspec import Struct

from nbprof.errors import FormatError
from nbprof.formats.builder import TraceBuilder, spans
from nbprof.formats.columns import Memo, integers
from nbprof.formats.source_view import with_source_view
from nbprof.formats.trace_events import BaseEvent, TraceEventReader
from nbprof.model.events import NONE, Events, Kind, Mask
from nbprof.model.trace import Trace

_GPU = re.compile(r"/device:GPU:(\d{1,9})")
_OTHER_DEVICE = re.compile(r"/device:(?!GPU|CPU|CUSTOM)([A-Z]+)")
_STREAM = re.compile(r"Stream #(\d+)")
_SIZE = re.compile(r"\b(?:size|num_bytes):(\d{1,18})")
_API_CALL = re.compile(r"(?:cu|cuda|hip)[A-Z]|Mem")


class _Args(Struct, gc=False):
    name: Any = None
    correlation_id: Any = NONE
    memcpy_details: Any = None
    memset_details: Any = None
    step_num: Any = None


class _Event(BaseEvent, gc=False):
    args: _Args | None = None


_NO_ARGS = _Args()


def read_xla(blocks: Iterable[bytes]) -> Trace:
    document, builder = TraceEventReader(blocks, _Event), TraceBuilder()
    rows = Memo[tuple[str, str]]()
    processes: dict[str, str] = {}
    threads: dict[tuple[str, str], str] = {}
    for batch, others in document:
        builder.add(_gather(batch, builder, rows))
        for event in others:
            if event.name == "process_name" and event.args:
                processes[str(event.pid)] = str(event.args.name)
            elif event.name == "thread_name" and event.args:
                threads[str(event.pid), str(event.tid)] = str(event.args.name)
    if not any("/host:" in name or "/device:" in name for name in processes.values()):
        raise FormatError("it has no events from PyTorch, JAX or TensorFlow")

    builder.lost_events += document.unreadable_events
    builder.cut_off = document.cut_off
    events = builder.take_events()
    unnamed = np.array([process not in processes for process, _ in rows], bool)
    builder.lost_events += int(unnamed[events.lane].sum())
    meanings = [_meaning(builder, row, processes, threads.get(row, "")) for row in rows]
    lane, on_device = np.array(meanings, np.int32).reshape(-1, 2)[events.lane].T
    events = _interpret(dataclasses.replace(events, lane=lane), on_device.astype(bool), builder)

    others_seen = {found[1] for name in processes.values() if (found := _OTHER_DEVICE.search(name))}
    builder.warnings += [f"Work on {kind} devices is not shown." for kind in sorted(others_seen)]
    gpu_unobserved = document.cut_off and any(map(_GPU.search, processes.values()))
    return with_source_view(builder.build(events.take(lane != NONE), gpu_unobserved=gpu_unobserved))


def _gather(batch: list[_Event], builder: TraceBuilder, rows: Memo[tuple[str, str]]) -> Events:
    """For now, `lane` indexes `rows`, and `kind` is all that the event's own arguments say."""
    args = [event.args or _NO_ARGS for event in batch]
    return spans(
        [event.ts for event in batch],
        [event.dur for event in batch],
        kind=integers([_kind_from_arguments(a) for a in args]),
        name=builder.strings.column([event.name for event in batch]),
        lane=rows.column([(str(event.pid), str(event.tid)) for event in batch]),
        correlation=integers([a.correlation_id for a in args]),
        size_bytes=integers([_size(a.memcpy_details or a.memset_details) for a in args]),
    )


def _kind_from_arguments(args: _Args) -> Kind:
    if args.memcpy_details is not None:
        return Kind.MEMCPY
    if args.memset_details is not None:
        return Kind.MEMSET
    return Kind.OPERATOR if args.step_num is None else Kind.ANNOTATION


def _size(details: object) -> int:
    found = _SIZE.search(details) if isinstance(details, str) else None
    return int(found[1]) if found else NONE


def _meaning(
    builder: TraceBuilder, row: tuple[str, str], processes: dict[str, str], thread: str
) -> tuple[int, bool]:
    """The row's lane, or NONE, and whether it is a stream."""
    process = processes.get(row[0], "")
    if "/host:" in process:
        return builder.threads[row], False
    # A GPU's other rows, such as "XLA Ops" and "Steps", repeat the work of its streams.
    if (gpu := _GPU.search(process)) and (stream := _STREAM.match(thread)):
        return builder.stream_lane(int(gpu[1]), stream[1]), True
    return NONE, False


def _interpret(events: Events, on_device: Mask, builder: TraceBuilder) -> Events:
    strings = list(builder.strings)
    is_transfer = events.on_device
    is_frame = np.array([text.startswith("$") for text in strings], bool)[events.name]
    is_call = ~on_device & (events.correlation != NONE)
    kind = np.select(
        [on_device & is_transfer, on_device, is_call | is_transfer, is_frame],
        [events.kind, Kind.KERNEL, Kind.RUNTIME, Kind.PYTHON],
        default=events.kind,
    ).astype(events.kind.dtype)

    def call_name(name: int) -> int:
        # A launch bears the name of its kernel, and would be mistaken for it.
        text = strings[name]
        return name if _API_CALL.match(text) else builder.strings[f"LaunchKernel {text}"]

    name, launches = events.name.copy(), is_call & ~is_transfer
    name[launches] = Memo[int](call_name).column(name[launches].tolist())
    return dataclasses.replace(events, kind=kind, name=name)
