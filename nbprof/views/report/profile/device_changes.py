"""The devices and contexts before and after a recording, for its report."""

from __future__ import annotations

from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.tables.device_usage import UsageRow
from nbprof.model.state import DeviceState, Snapshot
from nbprof.units import UNKNOWN, known, percent, size
from nbprof.views.report.blocks import Block, Grid, Sentences
from nbprof.views.report.state import ABOUT_CONTEXTS, by_whom

_COLUMNS: tuple[str, ...] = ("device", "context", "memory used")
_SAMPLED_COLUMNS = ("peak memory", "energy", "throttled")


def device_changes(process: ProcessAnalysis) -> tuple[list[str], list[Block]] | None:
    """Say what the recorded code did to the driver and the contexts, and tabulate the devices."""
    before, after = process.trace.devices.state_before, process.trace.devices.state_after
    if before is None or after is None:
        return None
    usage = {row.device: row for row in process.device_usage}
    visible = [device for device in after.devices if device.cuda_index is not None]
    if not visible:
        return None
    columns, rows = _COLUMNS, [_row(_earlier(device, before), device) for device in visible]
    footnote = f"{ABOUT_CONTEXTS} Readings cover every process on the GPU."
    if all(row.withheld for row in usage.values()):
        footnote += " Peak memory, energy and throttling are withheld: there are too few readings."
    else:
        columns += _SAMPLED_COLUMNS
        rows = [
            row + _sampled(usage.get(device.cuda_index or 0), device)
            for row, device in zip(rows, visible, strict=True)
        ]
    return _sentences(before, after), [Grid(columns, rows), Sentences([footnote], "footnote")]


def _earlier(device: DeviceState, before: Snapshot) -> DeviceState:
    """Find the device in an earlier snapshot by UUID, as its CUDA index may have been a guess."""
    same = (each for each in before.devices if device.uuid and each.uuid == device.uuid)
    return next(same, DeviceState())


def _sentences(before: Snapshot, after: Snapshot) -> list[str]:
    sentences = []
    if before.driver != after.driver == "initialised":
        sentences.append(f"CUDA was initialised {by_whom(after.initialised_by)}.")
    return sentences + [
        f"The context on {device.label} was created {by_whom(device.context_created_by)}."
        for device in after.devices
        if device.primary_context and not _earlier(device, before).primary_context
    ]


def _row(before: DeviceState, after: DeviceState) -> tuple[str, ...]:
    contexts = ("active" if device.primary_context else "none" for device in (before, after))
    return (
        f"{after.label} (guess)" if after.cuda_index_is_guess else after.label,
        _change(*contexts),
        _memory(before.memory_used_bytes, after.memory_used_bytes),
    )


def _change(before: str, after: str) -> str:
    return after if before == after else f"{before} → {after}"


def _memory(before_bytes: int | None, after_bytes: int | None) -> str:
    if after_bytes is None:
        return "not read" if before_bytes is None else f"{size(before_bytes)} at the start"
    if before_bytes is None:
        return f"{size(after_bytes)} at the end"
    return _change(size(before_bytes), size(after_bytes))


def _sampled(usage: UsageRow | None, device: DeviceState) -> tuple[str, ...]:
    if usage is None or usage.withheld:
        return (UNKNOWN,) * len(_SAMPLED_COLUMNS)
    return (
        known(usage.peak_memory_used_bytes, size),
        known(usage.energy_joules, "{:,.0f} J".format),
        _throttling(usage, device),
    )


def _throttling(usage: UsageRow, device: DeviceState) -> str:
    if device.is_at_ordinary_cap(usage.throttle_reasons):
        return "no (at its power cap)"
    if usage.throttled_share:
        return f"{percent(usage.throttled_share, 1)} ({', '.join(usage.throttle_reasons)})"
    return UNKNOWN if usage.throttled_share is None and device.throttle_reasons is None else "no"
