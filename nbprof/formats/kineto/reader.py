"""The reader for PyTorch's Kineto JSON, in every dialect since 2020, live or saved."""

from __future__ import annotations

import dataclasses
import json
import re
import struct
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import IO, Any

import msgspec
import numpy as np

from nbprof.errors import FormatError
from nbprof.formats.building.batches import GrowingTable, Memo, integers, whole_number
from nbprof.formats.building.builder import TraceBuilder, device_info, spans
from nbprof.formats.building.function_lines import CallStacks, with_source_view
from nbprof.formats.io.input_file import blocks_of
from nbprof.formats.kineto.allocations import AllocationReader, Instant
from nbprof.formats.kineto.details import from_arguments, with_launches_from_calls
from nbprof.formats.kineto.events import DEVICE_KEYS, KINDS, NO_ARGS, Args, Event
from nbprof.formats.perfetto import embedding
from nbprof.formats.trace_event.reader import TraceEventReader
from nbprof.model.columns import NONE, lookup
from nbprof.model.details import Details, Input
from nbprof.model.events import DEVICE_WORK, Events, Kind, Lane
from nbprof.model.recording import Recording
from nbprof.model.trace import DeviceInfo, Trace
from nbprof.source.module_names import KINETO_PREFIX

_COUNTER_CATEGORY = "cuda_profiler_range"
_OTHER_DEVICE = re.compile("(mtia|xpu|hpu|npu|mlu|privateuse1|glow)_")
_VITAL_KEYS = ("schemaVersion", "baseTimeNanoseconds", "deviceProperties", "distributedInfo")
_NUMBER_COLUMNS = (
    "external_id",
    "correlation",
    "sequence",
    "forward_thread",
    "size_bytes",
    "details",
)
_ROWS_TO_CONVERT = 4096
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
        self._device_categories: set[str] = set()
        self._values: defaultdict[str, list[Any]] = defaultdict(list)
        self._identify = cache(self._identity)
        self._streams = Memo[tuple[Any, Any]](self._stream_lane)
        self._details = Memo[bytes](self._intern_details)
        self._stack_texts = Memo[str]()
        self._stacked_operators = GrowingTable(Events.of([]))
        self._base_ns = 0

    def read(self) -> Trace:
        builder, document = self._builder, self.document
        for timed, others in document:
            self._gather(timed)
            self._allocations.add(others)
        self._convert()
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
        others = sorted({m[1].upper() for c in self._categories if (m := _OTHER_DEVICE.match(c))})
        if not self._device_categories:  # Some, like Intel's, file their work as kernels.
            builder.unread_device = " and ".join(others) or None
        builder.starts_at_zero = builder.has_own_spans = embedding.KEY in metadata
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
        return dataclasses.replace(
            trace.with_memory(allocations=allocations), lanes=_with_processes(trace)
        )

    def call_stacks(self, trace: Trace) -> CallStacks:
        """Return the call stacks that operators carry as text in old traces."""
        start_ns = trace.origin_ns - self._base_ns
        operators = self._stacked_operators.finish().clipped(start_ns, start_ns + trace.wall_ns)
        return CallStacks(operators.shifted(-start_ns), tuple(self._stack_texts))

    def _identity(self, category: str, name: str, pid: int | str, tid: int | str) -> bytes:
        """Pack an event's kind, name and thread, so that one lookup gives three columns."""
        self._categories.add(category.lower())
        if (kind := KINDS.get(category.lower(), Kind.OTHER)) == NONE:
            return struct.pack("3i", NONE, 0, 0)
        if kind in DEVICE_WORK:
            self._device_categories.add(category)
        lane = NONE if kind in DEVICE_WORK else self._builder.threads[pid, tid]
        return struct.pack("3i", kind, self._builder.strings[name], lane)

    def _gather(self, batch: list[Event]) -> None:
        """Copy out the spans' values. Batches are small, so numpy gets several at a time."""
        values, identify, on_device = self._values, self._identify, self._device_categories
        args = [event.args or NO_ARGS for event in batch]
        values["identity"] += [identify(e.cat, e.name, e.pid, e.tid) for e in batch]
        values["stream"] += [self._streams[_stream(e)] for e in batch if e.cat in on_device]
        values["ts"] += [event.ts for event in batch]
        values["dur"] += [event.dur for event in batch]
        values["external_id"] += [
            a.external_id_2020 if a.external_id is None else a.external_id for a in args
        ]
        values["correlation"] += [a.correlation for a in args]
        values["sequence"] += [a.sequence for a in args]
        values["forward_thread"] += [a.forward_thread for a in args]
        values["size_bytes"] += [a.size_bytes for a in args]
        values["stack"] += [a.call_stack for a in args]
        # Each sort of details is recognised by one or two of its keys.
        values["details"] += [
            self._details[_without_ids(a)]
            if a.input_dims
            or a.dims_2020
            or a.input_type
            or a.launch_grid
            or a.collective_name
            or a.syncrecord_kind
            or a.kernel_file
            else NONE
            for a in args
        ]
        if len(values["ts"]) >= _ROWS_TO_CONVERT:
            self._convert()

    def _convert(self) -> None:
        values, self._values = self._values, defaultdict(list)
        identities = bytearray().join(values["identity"])
        kind, name, lane = np.frombuffer(identities, np.int32).reshape(-1, 3).T
        lane[lane == NONE] = integers(values["stream"])
        columns = {column: integers(values[column]) for column in _NUMBER_COLUMNS}
        events = spans(values["ts"], values["dur"], kind=kind, name=name, lane=lane, **columns)
        self._builder.add(events.take(kind != NONE) if NONE in kind else events)
        if any(stacks := values["stack"]):
            has_stack = events.is_a(Kind.OPERATOR, Kind.ANNOTATION) & list(map(bool, stacks))
            rows = np.flatnonzero(has_stack & (events.start_ns > 0))
            texts = self._stack_texts.column(str(stacks[row]) for row in rows.tolist())
            self._stacked_operators.append(dataclasses.replace(events.take(rows), name=texts))

    def _stream_lane(self, key: tuple[Any, Any]) -> int:
        device, stream = (int(id) if type(id) is float and id.is_integer() else id for id in key)
        return self._builder.stream_lane(device, str(stream).removeprefix("stream "))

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


def _stream(event: Event) -> tuple[Any, Any]:
    args = event.args or NO_ARGS
    device = args.device if type(args.device) in (int, float, str) else event.pid
    return device, args.stream if type(args.stream) in (int, float, str) else event.tid


def _without_ids(args: Args) -> bytes:
    """Clear the ids and encode the rest, which gives the same text in every pass of a loop."""
    args.correlation = args.sequence = args.external_id_2020 = NONE
    args.external_id = args.call_stack = None
    return _encode(args)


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
    names_module = np.array([text.startswith(KINETO_PREFIX) for text in strings], bool)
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
