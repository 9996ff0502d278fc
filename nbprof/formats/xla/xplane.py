"""The reader for XPlane protobufs, live or saved."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, islice

import msgspec
import numpy as np

from nbprof.errors import FormatError
from nbprof.formats.building.batches import natural
from nbprof.formats.building.builder import TraceBuilder, device_info
from nbprof.formats.building.function_lines import with_source_view
from nbprof.formats.io import limits
from nbprof.formats.io.input_file import InputFile
from nbprof.formats.xla.hlo import Frame, HloModule
from nbprof.formats.xla.placing import with_compiled_calls
from nbprof.formats.xla.protobuf import DAMAGED, Message
from nbprof.formats.xla.tracks import GPU, Args, Track, build_trace, span_columns
from nbprof.formats.xla.xspace import Event, Space
from nbprof.model.columns import NONE
from nbprof.model.events import Events
from nbprof.model.markers import THREAD_MARK_PREFIX
from nbprof.model.notes import Note
from nbprof.model.origin import SourceLine
from nbprof.model.recording import Recording
from nbprof.model.trace import Trace
from nbprof.paths import short_path
from nbprof.source.user_code import is_user_file

_START = re.compile(
    rb"\n(?=.{0,64}[\x00-\x08\x12]).*(?:/device:|/host:|Task Environment)", re.DOTALL
)
_METADATA_PLANE = "/host:metadata"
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
    try:
        space = Space(b"".join(file.blocks()))
        trace = read_xspace(space)
    except DAMAGED:
        raise FormatError("it is an XPlane protobuf that was damaged or cut off") from None
    return Recording.of(with_its_hlo(with_source_view(trace), space))


def read_xspace(space: Space) -> Trace:
    builder, base_ns, pid, devices = TraceBuilder(), 0, None, {}
    rows: list[Track] = []
    for plane in space.planes:
        base_ns = int(plane.stats.get("profile_start_time", base_ns))
        pid = natural(plane.stats.get("process_id", pid))
        if gpu := GPU.search(plane.name):
            devices[int(gpu[1])] = device_info(*map(plane.stats.get, _DEVICE_STATS))
        for name, line in plane.lines():
            thread = _add_events(builder, line, len(rows)) or str(len(rows))
            rows.append(Track(plane.name, name, (plane.name, thread)))
    names, events = [plane.name for plane in space.planes], builder.take_events()
    if not any("/host:" in name or "/device:" in name for name in names):
        raise FormatError("it has no events from JAX or TensorFlow")
    on_gpu = np.array([GPU.search(row.process) is not None for row in rows], bool)[events.lane]
    launches = ~on_gpu & (events.correlation != NONE)
    has_dropped = any("dropped" in each for each in space.warnings)
    truncated = has_dropped or max(on_gpu.sum(), launches.sum()) >= _MOST_GPU_EVENTS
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


def with_its_hlo(trace: Trace, space: Space) -> Trace:
    """A file has the HLO modules, each as a stat of its metadata plane, unless told not to."""

    def line_of(frame: Frame, _may_be_stale: bool) -> SourceLine | None:
        place = short_path(frame.file, ()), frame.line, frame.function, frame.function
        return SourceLine(*place) if is_user_file(frame.file) else None

    try:
        for plane in (each for each in space.planes if each.name == _METADATA_PLANE):
            protos = (value for _, value in plane.shared_stats() if isinstance(value, memoryview))
            modules = [HloModule(Message(each).message(1)) for each in protos]
            trace = with_compiled_calls(trace, modules, line_of, plane.stats.get("jax_version", ""))
        return trace
    except (*DAMAGED, RecursionError):
        note = Note(
            "compiled-lines", "The file's HLO is damaged, so jitted code has no lines.", True
        )
        return replace(trace, notes=(*trace.notes, note))


def _add_events(builder: TraceBuilder, events: Iterator[Event], row: int) -> str | None:
    """Add a row's events, and return its thread id if nbprof marked it."""
    thread = None
    while batch := list(islice(events, _BATCH_EVENTS)):
        names = [event.name for event in batch]
        if marks := [i for i, name in enumerate(names) if name.startswith(THREAD_MARK_PREFIX)]:
            thread = names.pop(marks[0]).removeprefix(THREAD_MARK_PREFIX)
            del batch[marks[0]]
        args = msgspec.convert([event.stats for event in batch], list[Args])
        start_ns = np.array([event.start_ns for event in batch], np.int64)
        duration_ns = np.array([event.duration_ns for event in batch], np.int64)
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
