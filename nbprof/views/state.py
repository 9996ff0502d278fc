"""The report of `%gpustate`."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass

from nbprof.model.origin import Origin
from nbprof.model.state import Device, GpuProcess, Snapshot
from nbprof.units import UNKNOWN, elided, known, size
from nbprof.views.render.layout import grid_lines, joined, paragraphs, wrapped
from nbprof.views.render.templating import template

_WAIT_POLICIES = {0: "auto", 1: "spin", 2: "yield", 4: "blocking"}
_FLAGS = {0x08: "map host", 0x10: "keep local memory", 0x60: "core dumps", 0x80: "sync memops"}
_ABOUT_THE_GPU = re.compile(r"cuda|gpu|device|cuInit|\.to\(", re.IGNORECASE)
_SOURCE_LINES = 3
_MOST_PROCESSES = 6
_COLUMNS = ("CUDA", "NVML", "name", "context", "memory", "util", "power", "temp", "clock")
_FIELD_NAMES = {
    "memory_used_bytes": "memory",
    "utilization_percent": "utilisation",
    "power_watts": "power",
    "energy_joules": "energy",
    "temperature_c": "temperature",
    "sm_clock_mhz": "clocks",
    "throttle_reasons": "throttling",
    "processes": "processes",
}


@dataclass(frozen=True)
class Change:
    sentence: str
    source: tuple[str, ...]


@dataclass(frozen=True)
class StateReport:
    headline: str
    warnings: list[str]
    changes: list[Change]
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]
    details: list[str]
    footnotes: list[str]


def render_state_html(snapshot: Snapshot) -> str:
    return template("state.html").render(report=_report(snapshot))


def render_state_text(snapshot: Snapshot) -> str:
    report = _report(snapshot)
    return joined(
        [
            wrapped(report.headline, ""),
            paragraphs(report.warnings, "! "),
            [
                line
                for change in report.changes
                for line in (change.sentence, *(f"    {code}" for code in change.source))
            ],
            grid_lines(report.columns, report.rows),
            paragraphs(report.details, ""),
            paragraphs(report.footnotes, "- "),
        ]
    )


def by_whom(origin: Origin | None) -> str:
    if origin is None:
        return "before nbprof was loaded"
    cell = None if origin.cell is None else f"In[{origin.cell}]"
    if origin.line is not None:
        called_from = f", called from {cell}" if cell and cell != origin.file else ""
        return f"by {origin.file} line {origin.line}{called_from}"
    if cell is None:
        return "by this program"
    return f"by a background thread after {cell}" if origin.in_background else f"by {cell}"


def _report(snapshot: Snapshot) -> StateReport:
    devices = snapshot.devices
    footnotes = [note.text for note in snapshot.notes if not note.warning]
    headline = footnotes.pop(0) if footnotes and not devices else _headline(snapshot)
    if any(device.cuda_index_is_guess for device in devices):
        footnotes.append("CUDA numbers are a guess until CUDA is initialised.")
    if snapshot.driver_version:
        cuda = f", for CUDA up to {snapshot.cuda_version}" if snapshot.cuda_version else ""
        footnotes.append(f"Driver {snapshot.driver_version}{cuda}. Readings are whole-device.")
    return StateReport(
        headline=headline,
        warnings=[note.text for note in snapshot.notes if note.warning],
        changes=_changes(snapshot),
        columns=_COLUMNS,
        rows=[_row(device) for device in devices],
        details=[f"{d.label}: {'; '.join(parts)}." for d in devices if (parts := _details(d))],
        footnotes=footnotes,
    )


def _headline(snapshot: Snapshot) -> str:
    if snapshot.driver == "initialised":
        return "CUDA is initialised, so a child forked now cannot use it."
    state = "not loaded" if snapshot.driver == "not-loaded" else "loaded but not initialised"
    forking = ", so forking is still safe" if snapshot.fork_safe else ""
    return f"The CUDA driver is {state}{forking}."


def _changes(snapshot: Snapshot) -> list[Change]:
    if snapshot.driver != "initialised":
        return []
    origins = [("CUDA was initialised", snapshot.initialised_by)] + [
        (f"The context on {device.label} was created", device.context_created_by)
        for device in snapshot.devices
        if device.primary_context
    ]
    # Changes with one origin share its source, which is shown after the last of them.
    return [
        Change(f"{what} {by_whom(origin)}.", () if origin == following else _source_excerpt(origin))
        for (what, origin), (_, following) in zip(origins, [*origins[1:], ("", None)], strict=True)
    ]


def _source_excerpt(origin: Origin | None) -> tuple[str, ...]:
    """Quote the origin's source, cut if long to the lines that mention the GPU, or its first."""
    if origin is None or origin.in_background:
        return ()
    lines = [line.strip() for line in origin.source.splitlines() if line.strip()]
    shown = lines
    if len(lines) > _SOURCE_LINES:
        shown = (list(filter(_ABOUT_THE_GPU.search, lines)) or lines)[:_SOURCE_LINES]
    excerpt = tuple(elided(line, 120) for line in shown)
    return excerpt if shown == lines else (*excerpt, "…")


def _row(device: Device) -> tuple[str, ...]:
    cuda = "hidden" if device.cuda_index is None else device.label
    memory = known(device.memory_used_bytes, size)
    power = known(device.power_watts, "{:.0f} W".format)
    clock = known(device.sm_clock_mhz, "{} MHz".format)
    return (
        f"{cuda} (guess)" if device.cuda_index_is_guess else cuda,
        known(device.nvml_index, str),
        device.name or UNKNOWN,
        "none" if device.context_flags is None else f"active ({_flag_words(device.context_flags)})",
        memory + (f" of {size(device.memory_total_bytes)}" if device.memory_total_bytes else ""),
        known(device.utilization_percent, "{}%".format),
        power + (f" of {device.power_limit_watts:.0f}" if device.power_limit_watts else ""),
        known(device.temperature_c, "{} °C".format),
        clock + (f" of {device.max_sm_clock_mhz}" if device.max_sm_clock_mhz else ""),
    )


def _flag_words(flags: int) -> str:
    wait = _WAIT_POLICIES.get(flags & 0x7, "unknown")
    return ", ".join([f"{wait} wait", *(words for bit, words in _FLAGS.items() if flags & bit)])


def _details(device: Device) -> list[str]:
    parts = []
    if device.is_at_ordinary_cap(device.throttle_reasons):
        parts.append("at its power cap, as is usual under load")
    elif device.throttle_reasons:
        parts.append(f"throttled by {', '.join(device.throttle_reasons)}")
    if device.reserved_bytes:
        tensors = size(device.allocated_bytes or 0)
        parts.append(f"PyTorch holds {size(device.reserved_bytes)}, {tensors} of it in tensors")
    if device.processes:
        largest = sorted(device.processes, key=lambda process: -(process.memory_bytes or 0))
        more = [f"{len(largest) - _MOST_PROCESSES} more"] if len(largest) > _MOST_PROCESSES else []
        parts.append("used by " + ", ".join([*map(_process, largest[:_MOST_PROCESSES]), *more]))
    missing: dict[str, list[str]] = defaultdict(list)
    for field, name in _FIELD_NAMES.items():
        if reason := device.unavailable.get(field):
            missing[reason].append(name)
    for reason, names in missing.items():
        what = "readings" if len(names) == len(_FIELD_NAMES) else ", ".join(names)
        parts.append(f"no {what} ({reason.rstrip('.')})")
    return parts


def _process(process: GpuProcess) -> str:
    who = "this process" if process.is_this_process else f"PID {process.pid}"
    memory = "memory unknown" if process.memory_bytes is None else size(process.memory_bytes)
    return f"{who} ({memory})"
