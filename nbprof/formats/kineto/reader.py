"""The reader for PyTorch's Kineto JSON, in every dialect since 2020, live or saved."""

from __future__ import annotations

import dataclasses
import json
import struct
from collections.abc import Iterable
from functools import cache
from itertools import compress
from typing import IO, Any

import msgspec
import numpy as np

from nbprof.errors import FormatError
from nbprof.formats.batches import GrowingTable, Memo, integers, whole_number
from nbprof.formats.builder import TraceBuilder, device_info, spans
from nbprof.formats.io.input_file import blocks_of
from nbprof.formats.kineto.allocations import AllocationReader, Instant
from nbprof.formats.kineto.details import from_arguments, with_launches_from_calls
from nbprof.formats.kineto.events import DEVICE_KEYS, KINDS, MODULE_PREFIX, NO_ARGS, Args, Event
from nbprof.formats.perfetto import embedding
from nbprof.formats.source_view import CallStacks, with_source_view
from nbprof.formats.trace_event.reader import TraceEventReader
from nbprof.model.columns import NONE, Ints, lookup
from nbprof.model.details import Details, Input
from nbprof.model.events import DEVICE_WORK, Events, Kind, Lane
from nbprof.model.recording import Recording
from nbprof.model.trace import DeviceInfo, Trace

_COUNTER_CATEGORY = "cuda_profiler_range"
_VITAL_KEYS = ("schemaVersion", "baseTimeNanoseconds", "deviceProperties", "distributedInfo")
_FRAMEWORK_CALLS = {Kind.OPERATOR, Kind.ANNOTATION}
_encode = msgspec.json.Encoder().encode


def read_kineto(stream: IO[bytes]) -> Trace:
    """Read a live recording's trace. It gets no source view, having its own line log."""
    return _KinetoReader(blocks_of(stream)).read()


def read_saved_kineto(blocks: Iterable[bytes]) -> Recording:
    reader = _KinetoReader(blocks)
    trace = reader.read()
    document = reader.document
    if embedding.KEY in document.metadata:
        return embedding.restore(document.metadata[embedding.KEY], trace, document.event_count)
    return Recording.of(with_source_view(trace, reader.call_stacks(trace)))


class _KinetoReader:
    def __init__(self, blocks: Iterable[bytes]) -> None:
        self.document = TraceEventReader(blocks, Event, _VITAL_KEYS, Instant)
        self._builder = TraceBuilder()
        self._allocations = AllocationReader(self._builder)
        self._categories: set[str] = set()
        self._identify = cache(self._identity)
        self._streams = Memo[tuple[Any, Any]](self._stream_lane)
        self._details = Memo[bytes](self._intern_details)
        self._stack_texts = Memo[str]()
        self._stacked_operators = GrowingTable(Events.of([]))
        self._base_ns = 0

    def read(self) -> Trace:
        builder, document = self._builder, self.document
        for timed, others in document:
            self._add_spans(timed)
            self._allocations.add(others)
        metadata = document.metadata
        if self._categories.isdisjoint(KINDS) and "schemaVersion" not in metadata:
            raise FormatError(
                "it was cut off before its first event"
                if document.cut_off and not document.event_count
                else "it has no events from PyTorch, JAX or TensorFlow"
            )
        if _COUNTER_CATEGORY in self._categories:
            builder.gpu_gap = (
                "This trace was taken in hardware-counter mode, which records no kernels."
            )
        builder.lost_events += document.unreadable_events
        builder.cut_off = document.cut_off
        self._base_ns = whole_number(metadata, "baseTimeNanoseconds") or 0
        trace = builder.build(
            self._take_events(),
            self._base_ns,
            rank=whole_number(metadata.get("distributedInfo"), "rank"),
            world_size=whole_number(metadata.get("distributedInfo"), "world_size"),
            # Kineto writes the GPU's events last, so they are the first that a cut loses.
            gpu_unobserved=document.cut_off and bool(metadata.get("deviceProperties")),
            devices=_devices(metadata.get("deviceProperties")),
        )
        allocations = self._allocations.finish(trace.origin_ns - self._base_ns, trace.wall_ns)
        return dataclasses.replace(trace, allocations=allocations, lanes=_with_processes(trace))

    def call_stacks(self, trace: Trace) -> CallStacks:
        """Return the call stacks that operators carry as text in old traces."""
        start_ns = trace.origin_ns - self._base_ns
        operators = self._stacked_operators.finish().clipped(start_ns, start_ns + trace.wall_ns)
        return CallStacks(operators.shifted(-start_ns), tuple(self._stack_texts))

    def _identity(self, category: str, name: str, pid: int | str, tid: int | str) -> bytes:
        """Pack an event's kind, name and thread, so that one lookup gives three columns."""
        self._categories.add(category.lower())
        if (kind := KINDS.get(category.lower(), Kind.OTHER)) == NONE:
            return struct.pack("3i", NONE, NONE, NONE)
        lane = NONE if kind in DEVICE_WORK else self._builder.threads[pid, tid]
        return struct.pack("3i", kind, self._builder.strings[name], lane)

    def _add_spans(self, batch: list[Event]) -> None:
        identify = self._identify
        identities = bytearray().join([identify(e.cat, e.name, e.pid, e.tid) for e in batch])
        kind, name, lane = np.frombuffer(identities, np.int32).reshape(-1, 3).T
        kinds = set(kind.tolist())
        if NONE in kinds:
            kept = kind != NONE
            batch = list(compress(batch, kept.tolist()))
            kind, name, lane = kind[kept], name[kept], lane[kept]
        args = [event.args or NO_ARGS for event in batch]
        rows = np.flatnonzero(lane == NONE)
        lane[rows] = self._streams.column([_stream(batch[r], args[r]) for r in rows.tolist()])
        columns = _numbers(args, kinds)
        stacks = [a.call_stack for a in args] if kinds & _FRAMEWORK_CALLS else []
        columns["details"] = self._details_column(args)
        starts_us, durations_us = [e.ts for e in batch], [e.dur for e in batch]
        events = spans(starts_us, durations_us, kind=kind, name=name, lane=lane, **columns)
        self._builder.add(events)
        if any(stacks):
            has_stack = events.is_a(*_FRAMEWORK_CALLS) & list(map(bool, stacks))
            rows = np.flatnonzero(has_stack & (events.start_ns > 0))
            texts = self._stack_texts.column(str(stacks[row]) for row in rows.tolist())
            self._stacked_operators.append(dataclasses.replace(events.take(rows), name=texts))

    def _stream_lane(self, key: tuple[Any, Any]) -> int:
        device, stream = (int(id) if type(id) is float and id.is_integer() else id for id in key)
        return self._builder.stream_lane(device, str(stream).removeprefix("stream "))

    def _details_column(self, args: list[Args]) -> Ints:
        """Make the `details` column. This clears the ids in `args`, so it must come last."""
        rows, keys = [], []
        for row, a in enumerate(args):
            # Each sort of details is recognised by one or two of its keys.
            if (
                a.input_dims or a.dims_2020 or a.input_type or a.launch_block or a.launch_grid
                or a.collective_name or a.wait_kind
            ):  # fmt: skip
                # Without the ids, every pass of a loop gives the same text, which is decoded once.
                a.correlation = a.sequence = a.external_id = a.external_id_2020 = NONE
                a.call_stack = None
                rows.append(row)
                keys.append(_encode(a))
        details = np.full(len(args), NONE)
        details[integers(rows)] = self._details.column(keys)
        return details

    def _intern_details(self, arguments: bytes) -> int:
        details = from_arguments(arguments)
        return NONE if details == Details() else self._builder.details[details]

    def _take_events(self) -> Events:
        builder = self._builder
        events = _recognise_modules(builder.take_events(), builder.strings)
        events = with_launches_from_calls(events, list(builder.strings), builder.details)
        texts = (_describe(details.inputs or ()) for details in builder.details)
        shapes = np.array([builder.strings[text] if text else NONE for text in texts], np.int32)
        return dataclasses.replace(events, shapes=lookup(shapes, events.details))


def _stream(event: Event, args: Args) -> tuple[Any, Any]:
    device = args.device if type(args.device) in (int, float) else event.pid
    return device, args.stream if type(args.stream) in (int, float, str) else event.tid


def _numbers(args: list[Args], kinds: set[int]) -> dict[str, Ints]:
    """Read the numeric arguments that these kinds have. Most batches hold only a few kinds."""
    columns = {"external_id": integers([a.external_id for a in args])}
    if rows := np.flatnonzero(columns["external_id"] == NONE).tolist():
        columns["external_id"][rows] = integers([args[row].external_id_2020 for row in rows])
    if kinds & _FRAMEWORK_CALLS:
        columns["sequence"] = integers([a.sequence for a in args])
        columns["forward_thread"] = integers([a.forward_thread for a in args])
    if kinds - _FRAMEWORK_CALLS:
        columns["correlation"] = integers([a.correlation for a in args])
    if kinds & {Kind.MEMCPY, Kind.MEMSET}:
        columns["size_bytes"] = integers([a.size_bytes for a in args])
    return columns


def _describe(inputs: Iterable[Input]) -> str:
    """Write a text such as "float[32, 64], float[64]". Inputs with no shape are left out."""
    return ", ".join(
        f"{i.type}{json.dumps(i.dims)}" for i in inputs if i.dims and i.type is not None
    )


def _with_processes(trace: Trace) -> tuple[Lane, ...]:
    """Give the GPU's lanes the host's process, if there is only one. Their "pid" is a device."""
    events = trace.events
    used = np.bincount(events.lane[~events.is_a(Kind.OTHER, *DEVICE_WORK)])
    hosts = {trace.lanes[lane].process for lane in np.flatnonzero(used)} - {None}
    only = next(iter(hosts)) if len(hosts) == 1 else None
    return tuple(
        lane if lane.process in hosts else dataclasses.replace(lane, process=only)
        for lane in trace.lanes
    )


def _recognise_modules(events: Events, strings: Iterable[str]) -> Events:
    """Mark as module calls the Python frames that Kineto names "nn.Module: ..."."""
    names_module = np.array([text.startswith(MODULE_PREFIX) for text in strings], bool)
    if not names_module.any():
        return events
    kind = events.kind.copy()
    kind[(kind == Kind.PYTHON) & names_module[events.name]] = Kind.MODULE
    return dataclasses.replace(events, kind=kind)


def _devices(properties: object) -> dict[int, DeviceInfo]:
    return {
        index: device_info(*map(device.get, DEVICE_KEYS))
        for device in (properties if isinstance(properties, list) else [])
        if (index := whole_number(device, "id")) is not None
    }
