"""The writer of trace-event JSON, for Perfetto and chrome://tracing.

Events take Kineto's categories and arguments, so tools that read PyTorch's traces read these too.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from nbprof.errors import SaveError
from nbprof.formats.io import limits
from nbprof.formats.kineto.details import to_arguments
from nbprof.formats.kineto.events import DEVICE_KEYS
from nbprof.formats.perfetto import embedding
from nbprof.formats.perfetto.counters import Counter, counters
from nbprof.formats.perfetto.tracks import Tracks
from nbprof.model.columns import NONE, Ints
from nbprof.model.events import Kind, launch_rows
from nbprof.model.lines import LineLog
from nbprof.model.recording import Recording
from nbprof.model.roles import CUPTI_OVERHEADS
from nbprof.model.trace import DeviceInfo, Trace
from nbprof.source.module_names import KINETO_PREFIX

_CATEGORIES = {
    Kind.OPERATOR: "cpu_op",
    Kind.ANNOTATION: "user_annotation",
    Kind.MODULE: "python_function",
    Kind.PYTHON: "python_function",
    Kind.RUNTIME: "cuda_runtime",
    Kind.KERNEL: "kernel",
    Kind.MEMCPY: "gpu_memcpy",
    Kind.MEMSET: "gpu_memset",
}
_NUMBERED_ARGUMENTS = ("correlation", "bytes", "Sequence number", "Fwd thread id")
_BATCH_ROWS = 1 << 13


def write_perfetto(recording: Recording, file: IO[bytes]) -> None:
    traces, is_job, flow_ids = recording.shown_traces(), recording.is_job, itertools.count(1)
    header = json.dumps(_header(traces[0], is_job)).removesuffix("}")
    file.write(f'{header},\n"traceEvents": [\n'.encode())
    events = chain.from_iterable(
        _events(trace, Tracks(trace, position if is_job else None), flow_ids)
        for position, trace in enumerate(traces)
    )
    count = 0
    while batch := list(islice(events, _BATCH_ROWS)):
        file.write(",\n".join(["", *batch] if count else batch).encode())
        count += len(batch)
    embedded = embedding.embed(recording, count)
    if len(embedded) >= limits.LARGEST_JSON_VALUE_BYTES:
        raise SaveError("the profile is too large for JSON; save it as .nbprof")
    # Last, because older versions of Perfetto stop at the first key that they do not know.
    file.write(f'\n],\n"{embedding.KEY}": {embedded}\n}}\n'.encode())


def _header(trace: Trace, is_job: bool) -> dict[str, Any]:
    header = {
        "schemaVersion": 1,
        "displayTimeUnit": "ns",
        "baseTimeNanoseconds": trace.origin_ns,
        "deviceProperties": [_properties(*device) for device in trace.devices.info.items()],
    }
    if is_job or trace.rank is None:
        return header
    return {**header, "distributedInfo": {"rank": trace.rank}}


def _properties(index: int, device: DeviceInfo) -> dict[str, Any]:
    values = (
        device.name,
        device.memory_bytes,
        *(device.capability or (None, None)),
        device.sm_count,
    )
    pairs = zip(DEVICE_KEYS, values, strict=True)
    return {"id": index} | {key: value for key, value in pairs if value is not None}


def _events(trace: Trace, tracks: Tracks, flow_ids: Iterator[int]) -> Iterator[str]:
    events, readings = trace.events, list(counters(trace))
    lines = _line_spans(trace.line_log, tracks) if trace.line_log else iter(())
    tid = tracks.place("thread", events.lane, events.start_ns, events.end_ns)
    pid = np.array([tracks.pid(lane.device) for lane in trace.lanes], np.int64)[events.lane]
    labels = tracks.labels({counter.device for counter in readings if counter.device is not None})
    return chain(
        map(json.dumps, labels),
        lines,
        _spans(trace, pid, tid),
        _flows(trace, pid, tid, flow_ids),
        *(_counter_events(counter, tracks.pid(counter.device)) for counter in readings),
    )


def _spans(trace: Trace, pid: Ints, tid: Ints) -> Iterator[str]:
    events = trace.events
    texts = [json.dumps(text) for text in trace.strings]
    arguments = [json.dumps(to_arguments(each))[1:-1] for each in trace.details]
    categories = {kind.value: _CATEGORIES.get(kind, kind.name.lower()) for kind in Kind}
    streams = [
        []
        if lane.device is None
        else [f'"device":{lane.device},"stream":{_stream_number(lane.id)}']
        for lane in trace.lanes
    ]
    keys = (*_NUMBERED_ARGUMENTS, "run_id" if trace.provenance.is_xla else "External id")
    order = np.lexsort((-events.end_ns, events.start_ns))  # Viewers want callers before callees.
    placing = (
        events.kind,
        events.role,
        events.name,
        events.lane,
        pid,
        tid,
        events.start_ns,
        events.duration_ns,
    )
    numbered = (events.correlation, events.size_bytes, events.sequence, events.forward_thread)
    for row in _rows(order, *placing, events.shapes, events.details, *numbered, events.external_id):
        (
            kind,
            role,
            name,
            lane,
            process,
            thread,
            start_ns,
            duration_ns,
            shapes,
            details,
            *numbers,
        ) = row
        label = texts[name]
        if kind == Kind.MODULE and not label.startswith(KINETO_PREFIX, 1):
            label = f'"{KINETO_PREFIX}{label[1:]}'
        args = [f'"{k}":{n}' for k, n in zip(keys, numbers, strict=True) if n != NONE]
        if shapes != NONE:
            args.append(f'"shapes":{texts[shapes]}')
        category = "overhead" if role in CUPTI_OVERHEADS else categories[kind]
        if details != NONE and arguments[details]:
            args.append(arguments[details])
            category = "cuda_sync" if trace.details[details].wait else category
        yield (
            f'{{"ph":"X","cat":"{category}","name":{label},"pid":{process},"tid":{thread},'
            f'"ts":{_us(start_ns)},"dur":{_us(duration_ns)},'
            f'"args":{{{",".join(streams[lane] + args)}}}}}'
        )


def _line_spans(log: LineLog, tracks: Tracks) -> Iterator[str]:
    runs = log.runs
    tid = tracks.place("lines of thread", runs.lane, runs.start_ns, runs.end_ns)
    labels = [json.dumps(f"{line.file}:{line.line} {line.source.strip()}") for line in log.lines]
    pid = tracks.pid(None)
    columns = (log.stacks.line[runs.stack], tid, runs.start_ns, runs.end_ns - runs.start_ns)
    return (
        f'{{"ph":"X","cat":"source_line","name":{labels[line]},"pid":{pid},"tid":{thread},'
        f'"ts":{_us(start_ns)},"dur":{_us(duration_ns)}}}'
        for line, thread, start_ns, duration_ns in _rows(np.arange(len(runs)), *columns)
    )


def _flows(trace: Trace, pid: Ints, tid: Ints, flow_ids: Iterator[int]) -> Iterator[str]:
    """An arrow from each launch to each piece of its work."""
    events = trace.events
    launch = launch_rows(events)
    work = np.flatnonzero(launch != NONE)
    ids = list(islice(flow_ids, len(work)))
    for phase, rows in (('"s"', launch[work]), ('"f","bp":"e"', work)):
        for id, (process, thread, time_ns) in zip(
            ids, _rows(rows, pid, tid, events.start_ns), strict=True
        ):
            yield (
                f'{{"ph":{phase},"cat":"ac2g","name":"launch","id":{id},'
                f'"pid":{process},"tid":{thread},"ts":{_us(time_ns)}}}'
            )


def _counter_events(counter: Counter, pid: int) -> Iterator[str]:
    start = f'{{"ph":"C","name":"{counter.name}","pid":{pid},"tid":0'
    for time_ns, value in _rows(np.arange(len(counter.values)), counter.time_ns, counter.values):
        yield f'{start},"ts":{_us(time_ns)},"args":{{"{counter.unit}":{value}}}}}'


def _rows(rows: Ints, *columns: NDArray[Any]) -> Iterator[tuple[Any, ...]]:
    """Yield rows of Python values, in batches because those take ten times the memory."""
    for first in range(0, len(rows), _BATCH_ROWS):
        batch = rows[first : first + _BATCH_ROWS]
        yield from zip(*(column[batch].tolist() for column in columns), strict=True)


def _us(time_ns: int) -> str:
    """Write microseconds exactly, which a float would not. Negative times become 0."""
    return f"{time_ns // 1000}.{time_ns % 1000:03}" if time_ns > 0 else "0"


def _stream_number(id: str) -> str:
    return str(int(id)) if id.isdecimal() and len(id) < 19 else json.dumps(id)
