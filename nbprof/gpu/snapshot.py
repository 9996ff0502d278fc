"""Joining the driver's answers, NVML's readings and the history into one snapshot."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nbprof.errors import MonitorError
from nbprof.gpu import driver
from nbprof.gpu.history import HISTORY
from nbprof.gpu.monitor import shared_monitor
from nbprof.gpu.numbering import guess_from_mask, match_by_uuid
from nbprof.model.notes import Note
from nbprof.model.state import (
    NVML_NOTE,
    DeviceState,
    DriverState,
    GpuProcess,
    Snapshot,
    throttle_words,
)

_NVML_FIELDS = (
    *("memory_used_bytes", "memory_total_bytes", "utilization_percent", "power_watts"),
    *("energy_joules", "temperature_c", "sm_clock_mhz", "throttle_reasons", "processes"),
)


@dataclass(frozen=True)
class DriverFacts:
    """What the driver says about this process. Gathering it takes microseconds."""

    state: DriverState
    devices: tuple[DeviceState, ...]
    """The devices in CUDA's order. Their UUIDs lack NVML's prefix."""
    mask: str | None

    @classmethod
    def now(cls) -> DriverFacts:
        mask = os.environ.get("CUDA_VISIBLE_DEVICES")
        cuda = driver.loaded_driver()
        count = cuda.device_count() if cuda else None
        if cuda is None or count is None:
            return cls("loaded" if cuda else "not-loaded", (), mask)
        devices = tuple(
            DeviceState(
                cuda_index=index,
                uuid=cuda.uuid(index),
                name=cuda.name(index),
                primary_context=(flags := cuda.context_flags(index)) is not None,
                context_flags=flags,
                context_created_by=None if flags is None else HISTORY.contexts.get(index),
            )
            for index in range(count)
        )
        return cls("initialised", devices, mask)


def read_snapshot() -> Snapshot:
    """Read the current state of the driver and the devices. A failure of NVML becomes a note."""
    return build_snapshot(DriverFacts.now(), *read_nvml())


def read_nvml() -> tuple[dict[str, Any] | None, str | None]:
    """Return NVML's reading, or else a sentence that says why there is none."""
    try:
        return shared_monitor().read(), None
    except MonitorError as error:
        return None, str(error)


def build_snapshot(
    facts: DriverFacts, reading: dict[str, Any] | None, problem: str | None
) -> Snapshot:
    """Combine the driver's facts with NVML's reading. `problem` says why there is no reading."""
    readings = reading["devices"] if reading else []
    cuda_index_at = cuda_indices(facts, readings)
    devices = [_device(facts, each, cuda_index_at.get(p)) for p, each in enumerate(readings)]
    unavailable = dict.fromkeys(("nvml_index", *_NVML_FIELDS), problem or "NVML does not list it")
    devices += [
        dataclasses.replace(
            device, uuid=device.uuid and f"GPU-{device.uuid}", unavailable=unavailable
        )
        for device in facts.devices
        if device.cuda_index not in cuda_index_at.values()
    ]
    is_initialised = facts.state == "initialised"
    was_forked_too_late = HISTORY.initialised_in not in (None, os.getpid())
    notes = [
        Note("cuda-setup", text, warning=True)
        for text in _warnings(facts, readings, was_forked_too_late)
    ]
    notes += [Note(NVML_NOTE, problem, warning=bool(devices))] if problem else []
    if reading and not readings:
        notes.append(Note("no-gpu", "The NVIDIA driver is running but has no GPU."))
    if any(map(_omits_this_process, devices)):
        notes.append(
            Note(
                NVML_NOTE, "NVML does not list this process by its PID, as is usual in containers."
            )
        )
    return Snapshot(
        driver=facts.state,
        fork_safe=not (is_initialised or was_forked_too_late),
        initialised_by=HISTORY.initialised_by if is_initialised else None,
        driver_version=reading["driver_version"] if reading else None,
        cuda_version=reading["cuda_version"] if reading else None,
        devices=tuple(devices),
        notes=tuple(notes),
    )


def cuda_indices(facts: DriverFacts, readings: list[dict[str, Any]]) -> dict[int, int]:
    """Map the position of each NVML reading that CUDA can see to its CUDA index."""
    nvml_uuids = [reading["uuid"] for reading in readings]
    if facts.state == "initialised":
        return match_by_uuid([device.uuid for device in facts.devices], nvml_uuids)
    return guess_from_mask(facts.mask, nvml_uuids)


def _device(facts: DriverFacts, reading: dict[str, Any], cuda_index: int | None) -> DeviceState:
    fields = {**reading, "unavailable": dict(reading["unavailable"])}
    mask, processes = fields.pop("throttle_mask"), fields["processes"]
    fields["throttle_reasons"] = None if mask is None else throttle_words(mask)
    if mask is None:
        fields["unavailable"]["throttle_reasons"] = fields["unavailable"].pop("throttle_mask")
    if processes is not None:
        fields["processes"] = tuple(GpuProcess(p, size, p == os.getpid()) for p, size in processes)
    if cuda_index is None or facts.state != "initialised":
        return DeviceState(
            **fields, cuda_index=cuda_index, cuda_index_is_guess=facts.state != "initialised"
        )
    from_driver = facts.devices[cuda_index]
    fields["name"] = fields["name"] or from_driver.name
    return dataclasses.replace(from_driver, **fields)


def _omits_this_process(device: DeviceState) -> bool:
    listed = device.processes
    return (
        device.primary_context and listed is not None and not any(p.is_this_process for p in listed)
    )


def _warnings(
    facts: DriverFacts, readings: list[dict[str, Any]], was_forked_too_late: bool
) -> Iterator[str]:
    if was_forked_too_late:
        yield "This process was forked after its parent initialised CUDA, so it cannot use CUDA."
    if facts.state == "initialised" and _mask_was_changed(facts, readings):
        yield (
            "CUDA_VISIBLE_DEVICES was changed after CUDA was initialised, which has no effect on "
            "this process. Restart, and set it first."
        )
    if "KINETO_USE_DAEMON" in os.environ:
        yield "KINETO_USE_DAEMON is set, so importing PyTorch initialises CUDA."


def _mask_was_changed(facts: DriverFacts, readings: list[dict[str, Any]]) -> bool:
    if HISTORY.is_initialised and facts.mask != HISTORY.mask_when_initialised:
        return True
    # If one cell initialised CUDA and then set the mask, only the device count can reveal it.
    uuids = [reading["uuid"] for reading in readings]
    can_predict = bool(uuids) and all((uuid or "").startswith("GPU-") for uuid in uuids)
    if facts.mask is None or not can_predict:
        return False
    return len(guess_from_mask(facts.mask, uuids)) != len(facts.devices)
