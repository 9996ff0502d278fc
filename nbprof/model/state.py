"""The state of the driver, the primary contexts and the devices at one moment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from nbprof.model.notes import Note
from nbprof.model.origin import Origin

DriverState: TypeAlias = Literal["not-loaded", "loaded", "initialised"]

NVML_NOTE = "nvml"
"""The code of the notes on what NVML could not tell."""
STRAY_CONTEXT_NOTE = "stray-context"
ABOUT_NVML = "NVML is NVIDIA's library for reading GPUs, which nvidia-smi also uses."

POWER_CAP = 0x4
THROTTLE_REASONS = {
    0x2: "application clock setting",
    POWER_CAP: "power cap",
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "too hot (software)",
    0x40: "too hot (hardware)",
    0x80: "power brake",
    0x100: "display clock setting",
    0x200: "board limit",
    0x400: "reliability limit",
}
"""NVML's clock event bits. Bit 0x1, idle, is no fault and so is not here."""


def throttle_words(mask: int) -> tuple[str, ...]:
    return tuple(words for bit, words in THROTTLE_REASONS.items() if mask & bit)


@dataclass(frozen=True)
class GpuProcess:
    pid: int
    memory_bytes: int | None
    is_this_process: bool


@dataclass(frozen=True, kw_only=True)
class DeviceState:
    """One GPU's readings. `unavailable` says why any is None. NVML's cover all processes."""

    nvml_index: int | None = None
    cuda_index: int | None = None
    """None if this process cannot see the device."""
    cuda_index_is_guess: bool = False
    uuid: str | None = None
    name: str | None = None
    primary_context: bool = False
    context_flags: int | None = None
    context_created_by: Origin | None = None
    """None for a context that was there before nbprof first looked."""
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    memory_driver_bytes: int | None = None
    """The driver's reserve. Where this is unknown, `memory_used_bytes` includes it."""
    utilization_percent: int | None = None
    power_watts: float | None = None
    power_limit_watts: float | None = None
    default_power_limit_watts: float | None = None
    energy_joules: float | None = None
    """Since the driver was loaded."""
    temperature_c: int | None = None
    sm_clock_mhz: int | None = None
    max_sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    throttle_reasons: tuple[str, ...] | None = None
    processes: tuple[GpuProcess, ...] | None = None
    allocated_bytes: int | None = None
    """In this process's tensors, by PyTorch's allocator."""
    reserved_bytes: int | None = None
    """Held by that allocator, in use or cached."""
    record_allocated_bytes: int | None = None
    """Its peak since the process began, or since the user last reset that."""
    context_is_stray: bool = False
    """Whether it has a context, but no sign of a tensor or of any work."""
    unavailable: Mapping[str, str] = field(default_factory=dict)

    @property
    def label(self) -> str:
        if self.cuda_index is None:
            return f"GPU {self.nvml_index} in nvidia-smi"
        return f"cuda:{self.cuda_index}"

    @property
    def power_limit_is_lowered(self) -> bool:
        limit, default = self.power_limit_watts, self.default_power_limit_watts
        return limit is not None and default is not None and limit < default

    def is_at_ordinary_cap(self, reasons: tuple[str, ...] | None) -> bool:
        """Whether it is throttled only by its default power limit.

        That is how a GPU under load is meant to run, even a T4 at little over half its top clock.
        """
        return reasons == throttle_words(POWER_CAP) and not self.power_limit_is_lowered


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    driver: DriverState
    fork_safe: bool
    initialised_by: Origin | None = None
    """The code that initialised the driver. None if that was before nbprof first looked."""
    driver_version: str | None = None
    cuda_version: str | None = None
    """The newest that the driver supports."""
    devices: tuple[DeviceState, ...] = ()
    notes: tuple[Note, ...] = ()
