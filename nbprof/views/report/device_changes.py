"""The devices and contexts before and after a recording, for its report."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.tables.device_usage import UsageRow
from nbprof.model.state import Device, Snapshot
from nbprof.units import UNKNOWN, known, percent, size
from nbprof.views.state import by_whom

_COLUMNS = ("device", "context", "device memory", "its peak", "energy", "throttled")


@dataclass(frozen=True)
class DeviceChanges:
    sentences: list[str]
    """What the recorded code did to the driver and the contexts."""
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]
    footnote: str


def device_changes(process: ProcessAnalysis) -> DeviceChanges | None:
    before, after = process.trace.state_before, process.trace.state_after
    if before is None or after is None:
        return None
    usage = {row.device: row for row in process.device_usage}
    visible = [device for device in after.devices if device.cuda_index is not None]
    rows = [_row(_earlier(d, before), d, usage.get(d.cuda_index or 0)) for d in visible]
    if not rows:
        return None
    footnote = "Device memory, its peak, energy and throttling are whole-device readings"
    if all(row.withheld for row in usage.values()):
        footnote += "; the last three are withheld for a run this short or unsampled"
    return DeviceChanges(_sentences(before, after), _COLUMNS, rows, footnote + ".")


def _earlier(device: Device, before: Snapshot) -> Device:
    """Find the device in an earlier snapshot by UUID, as its CUDA index may have been a guess."""
    same = (each for each in before.devices if device.uuid and each.uuid == device.uuid)
    return next(same, Device())


def _sentences(before: Snapshot, after: Snapshot) -> list[str]:
    sentences = []
    if before.driver != after.driver == "initialised":
        sentences.append(f"CUDA was initialised {by_whom(after.initialised_by)}.")
    return sentences + [
        f"The context on {device.label} was created {by_whom(device.context_created_by)}."
        for device in after.devices
        if device.primary_context and not _earlier(device, before).primary_context
    ]


def _row(before: Device, after: Device, usage: UsageRow | None) -> tuple[str, ...]:
    def change(show: Callable[[Device], str]) -> str:
        return show(after) if show(before) == show(after) else f"{show(before)} → {show(after)}"

    sampled = ("", "", "")
    if usage and not usage.withheld:
        sampled = (
            known(usage.peak_memory_used_bytes, size),
            known(usage.energy_joules, "{:,.0f} J".format),
            _throttling(usage, after),
        )
    return (
        f"{after.label} (guess)" if after.cuda_index_is_guess else after.label,
        change(lambda device: "active" if device.primary_context else "none"),
        change(lambda device: known(device.memory_used_bytes, size)),
        *sampled,
    )


def _throttling(usage: UsageRow, device: Device) -> str:
    if device.is_at_ordinary_cap(usage.throttle_reasons):
        return "no (at its power cap)"
    if usage.throttled_share:
        return f"{percent(usage.throttled_share, 1)} ({', '.join(usage.throttle_reasons)})"
    return UNKNOWN if usage.throttled_share is None and device.throttle_reasons is None else "no"
