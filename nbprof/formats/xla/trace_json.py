"""The reader for the trace JSON of JAX and TensorFlow.

Its events have no category. What one means depends on the names of its process and thread, which
may come anywhere in the file, so spans are gathered first and interpreted at the end.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from msgspec import Struct

from nbprof.errors import FormatError
from nbprof.formats.batches import Memo, integers
from nbprof.formats.builder import TraceBuilder, spans
from nbprof.formats.source_view import with_source_view
from nbprof.formats.trace_event.reader import BaseEvent, TraceEventReader
from nbprof.formats.xla.tracks import GPU, Track, build_trace, kind_from_arguments, transfer_size
from nbprof.model.columns import NONE
from nbprof.model.events import Events
from nbprof.model.recording import Recording

_MOST_EVENTS = 1_000_000
"""XLA writes no more into its JSON."""


class _Args(Struct, gc=False):
    name: Any = None
    correlation_id: Any = NONE
    memcpy_details: Any = None
    memset_details: Any = None
    step_num: Any = None


class _Event(BaseEvent, gc=False):
    args: _Args | None = None


_NO_ARGS = _Args()


def read_xla(blocks: Iterable[bytes]) -> Recording:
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
    if truncated := len(events) == _MOST_EVENTS:
        builder.warnings.append(
            "XLA cuts its JSON at a million events, so the end is missing. The .xplane.pb file "
            "beside it is whole."
        )
    trace = build_trace(
        builder,
        events,
        [Track(processes.get(key[0], ""), threads.get(key, ""), key) for key in rows],
        processes.values(),
        truncated=truncated,
        gpu_unobserved=document.cut_off and any(map(GPU.search, processes.values())),
    )
    return Recording.of(with_source_view(trace))


def _gather(batch: list[_Event], builder: TraceBuilder, rows: Memo[tuple[str, str]]) -> Events:
    args = [event.args or _NO_ARGS for event in batch]
    return spans(
        [event.ts for event in batch],
        [event.dur for event in batch],
        kind=integers(
            [kind_from_arguments(a.memcpy_details, a.memset_details, a.step_num) for a in args]
        ),
        name=builder.strings.column([event.name for event in batch]),
        lane=rows.column([(str(event.pid), str(event.tid)) for event in batch]),
        correlation=integers([a.correlation_id for a in args]),
        size_bytes=integers([transfer_size(a.memcpy_details or a.memset_details) for a in args]),
    )
