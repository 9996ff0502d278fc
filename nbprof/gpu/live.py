"""What the live views are sent. See labextension/src/devices/reading.ts."""

from __future__ import annotations

import time
from typing import Any

from nbprof.gpu.snapshot import DriverFacts, build_snapshot, read_nvml
from nbprof.model.plain import plain
from nbprof.model.state import ABOUT_NVML, NVML_NOTE


def live_reading() -> dict[str, Any]:
    """Read the devices now. `problem` says why they cannot be read, and is None if they can."""
    facts, (reading, problem) = DriverFacts.now(), read_nvml()
    snapshot = build_snapshot(facts, reading, problem)
    notes = plain(snapshot.notes)
    if any(note.code == NVML_NOTE for note in snapshot.notes):
        notes.append(ABOUT_NVML)
    return {
        "time": time.time(),
        "problem": problem,
        "devices": plain(snapshot.devices),
        "notes": notes,
    }
