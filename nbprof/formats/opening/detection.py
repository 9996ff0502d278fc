"""Choosing a file's reader by its content, whatever the file is called."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from nbprof.errors import FormatError
from nbprof.formats.allocator.reader import is_snapshot, read_snapshot
from nbprof.formats.io.input_file import InputFile, Progress
from nbprof.formats.kineto.events import KINDS
from nbprof.formats.kineto.legacy_autograd import HOST_PROCESS, read_legacy_autograd
from nbprof.formats.kineto.reader import read_saved_kineto
from nbprof.formats.native.archive import is_archive, read_archive_file
from nbprof.formats.nsight.reader import is_sqlite, read_nsight
from nbprof.formats.opening import unsupported
from nbprof.formats.trace_event.reader import BaseEvent, TraceEventReader
from nbprof.formats.xla.trace_json import read_xla
from nbprof.formats.xla.xplane import is_xplane, read_xplane
from nbprof.model.events import DEVICE_WORK, Kind
from nbprof.model.notes import Note
from nbprof.model.recording import Recording
from nbprof.model.scrubbing import scrubbed
from nbprof.model.trace import Trace
from nbprof.paths import without_any_home

_SIGN_OF_TRACE_JSON = re.compile(rb'"(?:traceEvents|deviceProperties|ph)"\s*:')
_GPU_OPERATOR = re.compile(
    r"aten::_?((cudnn|miopen)_(conv|batch_norm|rnn)|(flash|efficient)_attention_)|nccl:"
)
_SAMPLE_SPANS = 100


def read_file(path: Path, progress: Progress) -> Recording:
    file = InputFile(path, progress)
    reader = _reader_for(file)
    if reader is None:
        raise FormatError(unsupported.describe(file.head, path))
    recording = reader(file).with_each_trace(_without_its_authors_home)
    recording = recording.with_each_trace(_with_any_unrecorded_gpu)
    if file.is_damaged:
        text = "The file's compression is damaged, so events may be wrong or missing."
        return recording.with_warning("file-damaged", text)
    return recording


def seems_a_trace(path: Path) -> bool:
    """Tell quickly whether a file in a log folder is worth reading."""
    try:
        file = InputFile(path, lambda done, total: None)
    except (FormatError, OSError):
        return False
    reader = _reader_for(file)
    if reader is read_xplane:  # Prefer the JSON beside it, which needs no JAX.
        return not any(path.parent.glob("*.trace.json.gz"))
    if reader is read_snapshot:  # It would be taken for one more process of the run.
        return False
    if reader is _read_trace_json:
        return _SIGN_OF_TRACE_JSON.search(file.text_head) is not None
    return reader is not None and (reader is not read_nsight or b"StringIds" in file.head)


def _reader_for(file: InputFile) -> Callable[[InputFile], Recording] | None:
    formats = (
        (is_archive, read_archive_file),
        (is_sqlite, read_nsight),
        (_is_json, _read_trace_json),
        (is_snapshot, read_snapshot),
        (is_xplane, read_xplane),
    )
    return next((read for recognises, read in formats if recognises(file)), None)


def _is_json(file: InputFile) -> bool:
    text = file.text_head
    return text.lstrip().startswith((b"{", b"[")) and not unsupported.known_cause(text)


def _read_trace_json(file: InputFile) -> Recording:
    """Tell the dialects of trace-event JSON apart by their first spans."""
    spans, read = _first_spans(file), read_saved_kineto
    if not any(span.cat.lower() in KINDS for span in spans):
        if any(span.pid == HOST_PROCESS for span in spans):
            read = read_legacy_autograd
        elif any(not span.cat for span in spans):
            read = read_xla
    return read(file.text_blocks())


def _first_spans(file: InputFile) -> list[BaseEvent]:
    sample: list[BaseEvent] = []
    document = TraceEventReader(file.text_blocks(), BaseEvent)
    for spans, _ in document:
        sample += spans
        if not document.event_count and document.unreadable_events > _SAMPLE_SPANS:
            raise FormatError("it is JSON but not a trace: its list has no events")
        if len(sample) >= _SAMPLE_SPANS:
            break
    return sample


def _with_any_unrecorded_gpu(trace: Trace) -> Trace:
    """Tell a GPU program of which only the host was recorded from a program on the CPU."""
    saw_a_gpu = trace.gaps.gpu_unobserved or trace.events.is_a(Kind.RUNTIME, *DEVICE_WORK).any()
    if trace.is_live or saw_a_gpu or not any(map(_GPU_OPERATOR.match, trace.strings)):
        return trace
    text = (
        "This trace has operators that run on a GPU, but holds no kernels. Record the GPU's "
        "activity too, with nbprof or torch.profiler."
    )
    notes = (Note("gpu-unrecorded", text, warning=True), *trace.notes)
    return replace(trace.with_gaps(gpu_unobserved=True, gpu_gap_explained=True), notes=notes)


def _without_its_authors_home(trace: Trace) -> Trace:
    """Scrub another tool's file. nbprof's own were scrubbed when they were recorded."""
    return trace if trace.is_live else scrubbed(trace, without_any_home)
