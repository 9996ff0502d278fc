"""The report of `%gpustate`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby

from nbprof.errors import Faults
from nbprof.model.origin import Origin
from nbprof.model.state import ABOUT_NVML, DeviceState, GpuProcess, Snapshot
from nbprof.shell import current_shell
from nbprof.units import UNKNOWN, known, size
from nbprof.views.report.blocks import (
    Block,
    Code,
    Grid,
    Group,
    Headline,
    Report,
    Sentences,
    Warnings,
    each_alone,
)
from nbprof.views.report.excerpt import gpu_excerpt

ABOUT_CONTEXTS = (
    "A context is what CUDA sets up on a GPU when a process first uses it. It keeps hundreds of "
    "MiB until the process ends."
)
_ABOUT_FORKING = (
    "A process that is forked from this one cannot use CUDA. If workers need the GPU, start them "
    'with `multiprocessing.get_context("spawn")`.'
)
# A context's flags. Only those that differ from CUDA's defaults are worth a word.
_WAITS = {1: "by spinning", 2: "by yielding the CPU", 4: "by sleeping"}
_FLAGS = {0x10: "keeps local memory", 0x60: "writes core dumps", 0x80: "synchronises every copy"}
_MOST_PROCESSES = 6
_COLUMNS = ("device", "context", "memory", "util", "power", "temp", "clock", "name", "nvidia-smi")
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


def state_report(snapshot: Snapshot) -> Report:
    faults = Faults()
    notes = [note.text for note in snapshot.notes if not note.warning]
    headline = notes.pop(0) if notes and not snapshot.devices else _headline(snapshot)
    warnings = [note.text for note in snapshot.notes if note.warning]
    makers: dict[str, Callable[[Snapshot], Block | None]] = {
        "say what initialised CUDA": _changes,
        "make the table of devices": _table,
    }
    body = each_alone(makers, snapshot, faults)
    details: list[str] = faults.attempt("describe the devices", lambda: _descriptions(snapshot), [])
    if any("NVML" in text for text in (headline, *warnings, *details, *notes)):
        notes.append(ABOUT_NVML)
    forking = [_ABOUT_FORKING] if snapshot.driver == "initialised" else []
    return Report(
        [
            Group([Headline(headline), Sentences(forking)]),
            Warnings((*warnings, *faults.warnings)),
            *body,
            Sentences(details, "small"),
            Sentences([*notes, *_about_the_table(snapshot)], "footnote", "- "),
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


def _about_the_table(snapshot: Snapshot) -> Iterator[str]:
    if snapshot.devices:
        yield ABOUT_CONTEXTS
    if any(d.cuda_index_is_guess for d in snapshot.devices):
        yield "The cuda:N numbers are a guess until CUDA is initialised."
    if snapshot.driver_version:
        yield (
            "Readings cover every process on the GPU, and util is the share of the last moment "
            "in which any kernel ran."
        )
        cuda = f", for CUDA up to {snapshot.cuda_version}" if snapshot.cuda_version else ""
        yield f"Driver {snapshot.driver_version}{cuda}."


def _headline(snapshot: Snapshot) -> str:
    if snapshot.driver == "initialised":
        return "CUDA is initialised in this process."
    state = "not loaded" if snapshot.driver == "not-loaded" else "loaded but not initialised"
    forking = ", so forking is still safe" if snapshot.fork_safe else ""
    return f"The CUDA driver is {state}{forking}."


def _changes(snapshot: Snapshot) -> Group | None:
    if snapshot.driver != "initialised":
        return None
    events = [(snapshot.initialised_by, "CUDA was initialised", None)] + [
        (d.context_created_by, f"The context on {d.label} was created", d.cuda_index)
        for d in snapshot.devices
        if d.primary_context
    ]
    when, next_step = _unseen()
    changes: list[Block] = []
    # Changes with one origin share its source, which is shown after the last of them.
    for origin, group in groupby(events, key=lambda event: event[0]):
        _, subjects, indices = zip(*group, strict=True)
        by = by_whom(origin) if _was_seen(origin) else when
        source = gpu_excerpt(origin.source, indices) if origin and not origin.in_background else ()
        changes += [Sentences([f"{subject} {by}." for subject in subjects]), Code(source)]
    if not all(_was_seen(origin) for origin, _, _ in events):
        changes.append(Sentences([next_step]))
    return Group(changes)


def _was_seen(origin: Origin | None) -> bool:
    """Whether nbprof was following cells or lines when the change happened."""
    return origin is not None and origin != Origin(None, "")


def _unseen() -> tuple[str, str]:
    """Say when a change that nbprof did not see happened, and how to see it next time."""
    if current_shell() is None:
        return "earlier in this program", "To find the line, run the script with `nbprof run`."
    return (
        "before nbprof was loaded with `%load_ext`",
        "To find the cell, restart the kernel and run `%load_ext nbprof` before anything else.",
    )


def _table(snapshot: Snapshot) -> Grid:
    return Grid(_COLUMNS, [_row(device) for device in snapshot.devices])


def _row(device: DeviceState) -> tuple[str, ...]:
    cuda = "hidden" if device.cuda_index is None else device.label
    memory = known(device.memory_used_bytes, size)
    power = known(device.power_watts, "{:.0f} W".format)
    clock = known(device.sm_clock_mhz, "{} MHz".format)
    return (
        f"{cuda} (guess)" if device.cuda_index_is_guess else cuda,
        "active" if device.primary_context else "none",
        memory + (f" of {size(device.memory_total_bytes)}" if device.memory_total_bytes else ""),
        known(device.utilization_percent, "{}%".format),
        power + (f" of {device.power_limit_watts:.0f}" if device.power_limit_watts else ""),
        known(device.temperature_c, "{} °C".format),
        clock + (f" of {device.max_sm_clock_mhz}" if device.max_sm_clock_mhz else ""),
        device.name or UNKNOWN,
        known(device.nvml_index, "GPU {}".format),
    )


def _flag_words(flags: int) -> list[str]:
    wait = [f"waits for the GPU {_WAITS[flags & 0x7]}"] if flags & 0x7 in _WAITS else []
    return [*wait, *(words for bit, words in _FLAGS.items() if flags & bit)]


def _descriptions(snapshot: Snapshot) -> list[str]:
    return [f"{d.label}: {'; '.join(parts)}." for d in snapshot.devices if (parts := _details(d))]


def _details(device: DeviceState) -> list[str]:
    parts = []
    if device.is_at_ordinary_cap(device.throttle_reasons):
        parts.append("at its power cap, as is usual under load")
    elif device.throttle_reasons:
        parts.append(f"throttled by {', '.join(device.throttle_reasons)}")
    if words := _flag_words(device.context_flags or 0):
        parts.append(f"its context {' and '.join(words)}")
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
