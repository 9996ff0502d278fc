"""Reading NVML. Only the worker process imports this: the library can hang or crash."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

import pynvml

from nbprof.gpu import driver

_NOT_STARTED = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "No NVIDIA driver is installed.",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "The NVIDIA driver is installed but not running.",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "The NVIDIA driver's library and kernel module differ in version; a reboot usually "
        "finishes the update."
    ),
    pynvml.NVML_ERROR_NO_PERMISSION: "This user may not talk to the NVIDIA driver.",
}
_REASONS = {
    pynvml.NVML_ERROR_NOT_SUPPORTED: "not supported by this device",
    pynvml.NVML_ERROR_NO_PERMISSION: "needs more privileges",
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: "not offered by this driver",
    pynvml.NVML_ERROR_GPU_IS_LOST: "the GPU is lost and needs a reset",
}
_UNIFIED_MEMORY = re.compile(r"\b(GB10|Orin|Thor|Tegra|Xavier)\b")
_LARGEST_PID = 2**31 - 1


class NotStarted(Exception):
    """NVML cannot be used at all. The message is a sentence for the user."""


class _Unavailable(Exception):
    pass


def start() -> None:
    if not hasattr(pynvml, "nvmlMemory_v2"):
        raise NotStarted(
            "The old pynvml package hides nvidia-ml-py, so the GPUs cannot be read. Run: pip "
            "uninstall pynvml && pip install --force-reinstall nvidia-ml-py"
        )
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND and driver.is_installed():
            raise NotStarted("The NVIDIA driver is installed, but NVML was not found.") from None
        raise NotStarted(_NOT_STARTED.get(error.value, f"NVML did not start: {error}.")) from None


def stop() -> None:
    pynvml.nvmlShutdown()


def versions() -> dict[str, str | None]:
    cuda = _or_none(pynvml.nvmlSystemGetCudaDriverVersion)
    return {
        "driver_version": _or_none(pynvml.nvmlSystemGetDriverVersion),
        "cuda_version": cuda and f"{cuda // 1000}.{cuda % 1000 // 10}",
    }


def find_devices() -> list[NvmlDevice]:
    """List every GPU, each followed by its MIG instances."""
    devices = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        except pynvml.NVMLError as error:
            devices.append(NvmlDevice(index, None, _reason(error)))
        else:
            devices += [NvmlDevice(index, each) for each in (handle, *_mig_instances(handle))]
    return devices


class NvmlDevice:
    def __init__(self, index: int, handle: Any, failure: str | None = None) -> None:
        self._index, self._handle, self._failure = index, handle, failure

    def read(self, fields: Iterable[str] | None = None) -> dict[str, Any]:
        """Read these fields, or all. One that fails is None, with its reason in "unavailable"."""
        reading: dict[str, Any] = {"nvml_index": self._index, "unavailable": {}}
        for field in fields or _QUERIES:
            try:
                if self._failure:
                    raise _Unavailable(self._failure)
                reading[field] = _QUERIES[field](self._handle)
            except (pynvml.NVMLError, _Unavailable, UnicodeDecodeError) as error:
                reading[field], reading["unavailable"][field] = None, _reason(error)
        return reading


def _reason(error: Exception) -> str:
    return _REASONS.get(getattr(error, "value", None), str(error))


def _or_none(query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def _mig_instances(handle: Any) -> list[Any]:
    mode = _or_none(pynvml.nvmlDeviceGetMigMode, handle)
    if not mode or mode[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        return []
    slots = range(_or_none(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
    found = (_or_none(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot) for slot in slots)
    return [instance for instance in found if instance is not None]


def _call_with_fallback(names: tuple[str, str], *arguments: Any) -> Any:
    """Call a function by its current name, or by the deprecated one that driver 525 has."""
    current = getattr(pynvml, names[0], None)
    result = _or_none(current, *arguments) if current else None
    return getattr(pynvml, names[1])(*arguments) if result is None else result


def _memory(handle: Any) -> Any:
    if _UNIFIED_MEMORY.search(_or_none(pynvml.nvmlDeviceGetName, handle) or ""):
        raise _Unavailable("this GPU shares the host's memory")  # Any figure would mislead.
    # Version 1 counts the driver's own reserve as used, unlike nvidia-smi.
    return pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)


def _processes(handle: Any) -> list[tuple[int, int | None]]:
    if driver.is_under_wsl():
        raise _Unavailable("WSL2 does not list the GPU's processes reliably")
    found = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
    if not all(0 < process.pid <= _LARGEST_PID for process in found):
        raise _Unavailable("the driver returned an implausible list")  # Its struct can differ.
    return [(process.pid, process.usedGpuMemory) for process in found]


_TEMPERATURE = ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature")
_THROTTLE = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
_QUERIES: dict[str, Callable[[Any], Any]] = {
    "uuid": pynvml.nvmlDeviceGetUUID,
    "name": pynvml.nvmlDeviceGetName,
    "memory_used_bytes": lambda h: _memory(h).used,
    "memory_total_bytes": lambda h: _memory(h).total,
    "memory_driver_bytes": lambda h: _memory(h).reserved,
    "utilization_percent": lambda h: pynvml.nvmlDeviceGetUtilizationRates(h).gpu,
    "power_watts": lambda h: pynvml.nvmlDeviceGetPowerUsage(h) / 1000,
    "power_limit_watts": lambda h: pynvml.nvmlDeviceGetEnforcedPowerLimit(h) / 1000,
    "default_power_limit_watts": (
        lambda h: pynvml.nvmlDeviceGetPowerManagementDefaultLimit(h) / 1000
    ),
    "energy_joules": lambda h: pynvml.nvmlDeviceGetTotalEnergyConsumption(h) / 1000,
    "temperature_c": lambda h: _call_with_fallback(_TEMPERATURE, h, pynvml.NVML_TEMPERATURE_GPU),
    "sm_clock_mhz": lambda h: pynvml.nvmlDeviceGetClockInfo(h, pynvml.NVML_CLOCK_SM),
    "max_sm_clock_mhz": lambda h: pynvml.nvmlDeviceGetMaxClockInfo(h, pynvml.NVML_CLOCK_SM),
    "memory_clock_mhz": lambda h: pynvml.nvmlDeviceGetClockInfo(h, pynvml.NVML_CLOCK_MEM),
    "throttle_mask": lambda h: _call_with_fallback(_THROTTLE, h),
    "processes": _processes,
}
