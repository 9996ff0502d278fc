"""What the live views are sent. See labextension/src/devices/reading.ts."""

from __future__ import annotations

import time
from typing import Any

from nbprof.gpu.snapshot import DriverFacts, build_snapshot, read_nvml
from nbprof.model.plain import plain
from nbprof.model.state import ABOUT_NVML


def live_reading() -> dict[str, Any]:
    """Read the devices now. `problem` says why they cannot be read, and is None if they can."""
    facts, (reading, problem) = DriverFacts.now(), read_nvml()
    snapshot = build_snapshot(facts, reading, problem)
    notes = plain(snapshot.notes)
    return {
        "time": time.time(),
        "problem": problem,
        "devices": plain(snapshot.devices),
        "notes": [*notes, ABOUT_NVML] if any("NVML" in note for note in notes) else notes,
    }
