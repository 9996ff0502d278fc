"""The copy of the whole profile embedded in a Perfetto export, under a key that viewers ignore.

Trace events have no place for source text, pauses, notes or device state. With this copy, an
export loads back as exactly what was saved.
"""

from __future__ import annotations

import base64
import io
import json
from typing import Any

from nbprof.errors import FormatError
from nbprof.formats.native.archive import read_archive, write_archive
from nbprof.model.recording import Recording
from nbprof.model.trace import Trace

KEY = "nbprof"


def embed(recording: Recording, event_count: int) -> str:
    """The JSON value for KEY, in a document that has this many trace events."""
    archive = io.BytesIO()
    write_archive(recording, archive)
    encoded = base64.b64encode(archive.getbuffer()).decode()
    return json.dumps({"eventCount": event_count, "profile": encoded})


def restore(value: Any, visible: Trace, event_count: int) -> Recording:
    """The embedded profile, unless it no longer matches `visible`, which the events alone gave."""
    cause = "its events have been edited"
    try:
        if value["eventCount"] == event_count:
            archive = io.BytesIO(base64.b64decode(value["profile"]))
            recording = read_archive(archive, lambda done, total: None)
            if sum(map(_device_ns, recording.shown_traces())) == _device_ns(visible):
                return recording
    except (FormatError, KeyError, TypeError, ValueError) as error:
        cause = str(error) if isinstance(error, FormatError) else "it is damaged"
    text = (
        f"Only the events of this nbprof export were read, not its source lines, because {cause}."
    )
    return Recording.of(visible).with_warning("embedding-unread", text)


def _device_ns(trace: Trace) -> int:
    return int(trace.events.duration_ns[trace.events.on_device].sum())
