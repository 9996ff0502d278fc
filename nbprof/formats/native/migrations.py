"""Bringing the manifests of older .nbprof files up to date, one version at a time."""

from __future__ import annotations

from dataclasses import fields
from typing import Any, NamedTuple

from nbprof.model.events import Events
from nbprof.steps import Sign

VERSION = 3
"""Raise it, and add a migration, for any change to the model other than a field with a default."""
FIRST_WITH_LABELS = 3
"""Older files are labelled when they are opened."""


class Unrecorded(NamedTuple):
    """Stands in for the number of a column that is newer than the file."""

    as_long_as: int


def migrated(manifest: Any, version: int) -> Any:
    for migrate in (_from_version_1, _from_version_2)[max(version, 1) - 1 :]:
        manifest = migrate(manifest)
    for process in manifest["recording"]["processes"]:
        for events in (each["events"] for each in (process["trace"], *process.get("later", ()))):
            for column in fields(Events):
                events.setdefault(column.name, Unrecorded(events["kind"]))
    return manifest


def _from_version_1(manifest: Any) -> Any:
    """Version 1 held either one trace or a job, with three tables of device properties."""
    stored = manifest["trace"]
    recording = {"processes": [{"trace": stored}]}
    if manifest.get("is_job"):
        pairs = zip(stored["ranks"], stored["clocks"], strict=True)
        recording = stored | {
            "processes": [{"trace": t, "role": "rank", "clock": c} for t, c in pairs]
        }
    for process in recording["processes"]:
        process["trace"] = _trace_from_version_1(process["trace"])
    return manifest | {"recording": recording}


def _trace_from_version_1(trace: Any) -> Any:
    devices: dict[int, dict[str, Any]] = {}
    fields = {"names": "name", "capabilities": "capability", "memory_bytes": "memory_bytes"}
    for old, new in fields.items():
        for index, value in trace.get(f"device_{old}", ()):
            devices.setdefault(index, {})[new] = value
    marks = [{"time_ns": time_ns} for time_ns in trace.get("step_marks_ns", ())]
    return trace | {"devices": list(map(list, devices.items())), "step_marks": marks}


def _from_version_2(manifest: Any) -> Any:
    recording = manifest["recording"]
    recording["is_job"] = any(each.get("role") == "rank" for each in recording["processes"])
    _give_notes_codes(recording)
    for process in recording["processes"]:
        trace = process["trace"]
        for holder in filter(None, (trace, trace.get("state_before"), trace.get("state_after"))):
            _give_notes_codes(holder)
        process["trace"] = _grouped(trace) | {"step_signs": _step_signs(trace)}
    return manifest


def _step_signs(trace: Any) -> Any:
    """Version 2 kept only the updates that ended a step. As one optimizer's, each ends one."""
    marks = () if trace.get("step_marks") else trace.get("update_marks", ())
    return {
        "time_ns": [mark["time_ns"] for mark in marks],
        "sign": [Sign.UPDATE.value] * len(marks),
        "source": [0] * len(marks),
    }


def _give_notes_codes(holder: Any) -> None:
    """Only one code changes a report: that of the note which a finding repeats."""
    for note in holder.get("notes", ()):
        note["code"] = "stray-context" if "holds no tensors" in note["text"] else "saved"


def _grouped(trace: Any) -> Any:
    """Version 2 had the fields of each group in the trace itself. A group ignores the others'."""
    made_by = "another profiler" if trace.get("options") is None else "nbprof"
    provenance = {
        "made_by": "the allocator" if trace.get("is_memory_snapshot") else made_by,
        "options": trace.get("options") or [],
        "framework": "JAX" if trace.get("framework") == "XLA" else None,
    }
    return trace | {
        "provenance": trace | provenance,
        "settings": trace,
        "gaps": trace,
        "memory": trace | {"known_storages": trace.get("sightings")},
        "devices": trace
        | {"info": dict(trace.get("devices", ())), "stated_peak": trace.get("peak")},
    }
