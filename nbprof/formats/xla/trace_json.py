"""The reader for the trace JSON of JAX and TensorFlow.

Its events have no category. What one means depends on the names of its process and thread, which
may come anywhere in the file, so spans are gathered first and interpreted at the end.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from nbprof.errors import FormatError
from nbprof.formats.building.batches import Memo
from nbprof.formats.building.builder import TraceBuilder, spans
from nbprof.formats.building.function_lines import with_source_view
from nbprof.formats.trace_event.reader import BaseEvent, TraceEventReader
from nbprof.formats.xla.tracks import GPU, NO_ARGS, Args, Track, build_trace, span_columns
from nbprof.model.events import Events
from nbprof.model.recording import Recording

_MOST_EVENTS = 1_000_000
"""XLA cuts its JSON off at this many events."""


class _Event(BaseEvent, gc=False):
    args: Args | None = None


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
        builder.warn(
            "profiler-full",
            "XLA cuts its JSON at a million events, so the end is missing. The .xplane.pb file "
            "beside it is whole.",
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
    return spans(
        [event.ts for event in batch],
        [event.dur for event in batch],
        name=builder.strings.column([event.name for event in batch]),
        lane=rows.column([(str(event.pid), str(event.tid)) for event in batch]),
        **span_columns(builder, [event.args or NO_ARGS for event in batch]),
    )
