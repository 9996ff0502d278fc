"""Choosing a file's reader by its content, whatever the file is called."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path

from nbprof.errors import FormatError
from nbprof.formats import archive, other_files
from nbprof.formats.content import Content, Progress, as_utf8
from nbprof.formats.nsight import read_nsight
from nbprof.formats.trace_json import read_trace_json
from nbprof.formats.xplane import is_xplane, read_xplane
from nbprof.model.job import Job
from nbprof.model.notes import Note
from nbprof.model.trace import Trace

_SIGN_OF_TRACE_JSON = re.compile(rb'"(?:traceEvents|deviceProperties|ph)"\s*:')


def read_file(path: Path, progress: Progress) -> Trace | Job:
    content = Content(path, progress)
    reader = _reader_for(content)
    if reader is None:
        raise FormatError(other_files.describe(content.head, path))
    trace = reader(content)
    if content.is_damaged:
        return warned(
            trace, "The file's compression is damaged, so events may be wrong or missing."
        )
    return trace


def _reader_for(content: Content) -> Callable[[Content], Trace | Job] | None:
    if archive.is_archive(content.head):
        return _read_archive
    if content.head.startswith(b"SQLite format 3\0"):
        return read_nsight
    text = _text_head(content)
    if text.lstrip().startswith((b"{", b"[")) and not other_files.known_cause(text):
        return read_trace_json
    if is_xplane(content.head) or ".xplane.pb" in content.path.name:
        return read_xplane
    return None


def _text_head(content: Content) -> bytes:
    return b"".join(as_utf8([content.head], content.head))


def _read_archive(content: Content) -> Trace | Job:
    with content.as_plain_file() as path, path.open("rb") as file:
        return archive.read_archive(file, content.progress)


def seems_a_trace(path: Path) -> bool:
    try:
        content = Content(path, lambda done, total: None)
    except (FormatError, OSError):
        return False
    reader = _reader_for(content)
    if reader is read_xplane:  # Its JSON twin, which needs no JAX, stands for it.
        return not any(path.parent.glob("*.trace.json.gz"))
    if reader is read_trace_json:
        return _SIGN_OF_TRACE_JSON.search(_text_head(content)) is not None
    return reader is not None and (reader is not read_nsight or b"StringIds" in content.head)


def warned(trace: Trace | Job, text: str) -> Trace | Job:
    return dataclasses.replace(trace, notes=(Note(text, warning=True), *trace.notes))
