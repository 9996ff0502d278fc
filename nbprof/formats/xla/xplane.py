"""The reader for XPlane protobufs, live or saved. JAX parses them, which starts no back end."""

from __future__ import annotations

import importlib
import re
from collections.abc import Iterator
from itertools import accumulate, islice
from typing import Any

import msgspec
import numpy as np

from nbprof.errors import FormatError, warnings_ignored
from nbprof.formats.building.batches import natural
from nbprof.formats.building.builder import TraceBuilder, device_info
from nbprof.formats.building.function_lines import with_source_view
from nbprof.formats.io import limits
from nbprof.formats.io.input_file import InputFile
from nbprof.formats.xla.tracks import GPU, Args, Track, build_trace, span_columns
from nbprof.model.columns import NONE
from nbprof.model.events import Events
from nbprof.model.markers import THREAD_MARK_PREFIX
from nbprof.model.recording import Recording
from nbprof.model.trace import Trace

_START = re.compile(
    rb"\n(?=.{0,64}[\x00-\x08\x12]).*(?:/device:|/host:|Task Environment)", re.DOTALL
)
_WARNINGS_FIELD, _LENGTH_PREFIXED = 3, 2
_DEVICE_STATS = (
    "gpu_device_name",
    "memory_size",
    "compute_cap_major",
    "compute_cap_minor",
    "core_count",
)
_BATCH_EVENTS = 1 << 14
_MOST_GPU_EVENTS = 1 << 21
"""XLA keeps this many launches, and as many records from the GPU, and drops the rest."""


def is_xplane(file: InputFile) -> bool:
    return _START.match(file.head) is not None or ".xplane.pb" in file.path.name


def read_xplane(file: InputFile) -> Recording:
    # Counted first, so that a file which is too large is never held in memory.
    if any(size > limits.LARGEST_PROTOBUF_BYTES for size in accumulate(map(len, file.blocks()))):
        raise FormatError("it is over 2 GB, which is the limit of a protobuf")
    return Recording.of(with_source_view(read_xspace(b"".join(file.blocks()))))


def read_xspace(xspace: bytes) -> Trace:
    builder, base_ns, pid, devices = TraceBuilder(), 0, None, {}
    rows: list[Track] = []
    with warnings_ignored():  # JAX's own bindings give deprecation warnings.
        planes = list(_parse(xspace).planes)
        for plane in planes:
            stats = dict(plane.stats)
            base_ns = int(stats.get("profile_start_time", base_ns))
            pid = natural(stats.get("process_id", pid))
            if gpu := GPU.search(plane.name):
                devices[int(gpu[1])] = device_info(*map(stats.get, _DEVICE_STATS))
            for line in plane.lines:
                thread = _add_events(builder, iter(line.events), len(rows)) or str(len(rows))
                rows.append(Track(plane.name, line.name, (plane.name, thread)))
    names, events = [plane.name for plane in planes], builder.take_events()
    if not any("/host:" in name or "/device:" in name for name in names):
        raise FormatError("it has no events from JAX or TensorFlow")
    on_gpu = np.array([GPU.search(row.process) is not None for row in rows], bool)[events.lane]
    launches = ~on_gpu & (events.correlation != NONE)
    truncated = _dropped_events(xspace) or max(on_gpu.sum(), launches.sum()) >= _MOST_GPU_EVENTS
    if truncated:
        builder.warn("profiler-full", "XLA's profiler was full and dropped the last events.")
    return build_trace(
        builder,
        events,
        rows,
        names,
        pid,
        base_ns=base_ns,
        truncated=bool(truncated),
        devices=devices,
    )


def _parse(xspace: bytes) -> Any:
    try:
        reader = importlib.import_module("jax.profiler").ProfileData
    except (ImportError, AttributeError):
        raise FormatError(
            "it is an XPlane protobuf, which needs a recent JAX to read; install that, or load "
            "the .trace.json.gz beside it"
        ) from None
    try:
        return reader.from_serialized_xspace(xspace)
    except (RuntimeError, ValueError):
        raise FormatError("it is an XPlane protobuf that was damaged or cut off") from None


def _dropped_events(xspace: bytes) -> bool:
    """Whether XLA warned that it dropped events. JAX's reader does not give its warnings."""
    position = 0
    while position < len(xspace):
        key, position = _varint(xspace, position)
        if key & 7 != _LENGTH_PREFIXED:  # No field of an XSpace is anything else.
            return False
        length, start = _varint(xspace, position)
        position = start + length
        if key >> 3 == _WARNINGS_FIELD and b"dropped" in xspace[start:position]:
            return True
    return False


def _varint(data: bytes, position: int) -> tuple[int, int]:
    """A protobuf integer, and the position after it."""
    value = shift = 0
    while data[position] & 0x80:
        value, shift, position = value | (data[position] & 0x7F) << shift, shift + 7, position + 1
    return value | data[position] << shift, position + 1


def _add_events(builder: TraceBuilder, events: Iterator[Any], row: int) -> str | None:
    """Add a row's events, and return its thread id if nbprof marked it. JAX gives no ids."""
    thread = None
    while batch := list(islice(events, _BATCH_EVENTS)):
        names = [event.name for event in batch]
        if marks := [i for i, name in enumerate(names) if name.startswith(THREAD_MARK_PREFIX)]:
            thread = names.pop(marks[0]).removeprefix(THREAD_MARK_PREFIX)
            del batch[marks[0]]
        args = msgspec.convert([dict(event.stats) for event in batch], list[Args])
        start_ns = np.array([event.start_ns for event in batch]).round().astype(np.int64)
        duration_ns = np.array([event.duration_ns for event in batch]).round().astype(np.int64)
        builder.add(
            Events.of(
                start_ns,
                end_ns=start_ns + duration_ns,
                name=builder.strings.column(names),
                lane=row,
                **span_columns(builder, args),
            )
        )
    return thread
