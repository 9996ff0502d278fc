"""Telling the dialects of trace-event JSON apart."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from nbprof.errors import FormatError
from nbprof.formats.content import Content
from nbprof.formats.kineto import read_saved_kineto
from nbprof.formats.kineto_events import KINDS
from nbprof.formats.legacy_autograd import HOST_PROCESS, read_legacy_autograd
from nbprof.formats.trace_events import BaseEvent, TraceEventReader
from nbprof.formats.xla import read_xla
from nbprof.model.job import Job
from nbprof.model.trace import Trace

_SAMPLE_SPANS = 100


def read_trace_json(content: Content) -> Trace | Job:
    return _reader_for(_first_spans(content))(content.text_blocks())


def _first_spans(content: Content) -> list[BaseEvent]:
    sample: list[BaseEvent] = []
    document = TraceEventReader(content.text_blocks(), BaseEvent)
    for spans, _ in document:
        sample += spans
        if not document.event_count and document.unreadable_events > _SAMPLE_SPANS:
            raise FormatError("it is JSON but not a trace: its list has no events")
        if len(sample) >= _SAMPLE_SPANS:
            break
    return sample


def _reader_for(spans: list[BaseEvent]) -> Callable[[Iterable[bytes]], Trace | Job]:
    if any(span.cat.lower() in KINDS for span in spans):
        return read_saved_kineto
    if any(span.pid == HOST_PROCESS for span in spans):
        return read_legacy_autograd
    if any(not span.cat for span in spans):
        return read_xla
    return read_saved_kineto
