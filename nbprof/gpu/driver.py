"""Queries the CUDA driver without loading it, initialising it or creating a context."""

from __future__ import annotations

import ctypes
import os
import platform
import sys
from functools import cache
from pathlib import Path

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_NVML_LIBRARY = "nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1"
_SYSTEM_FOLDERS = ("/usr/lib", "/usr/lib64", "/usr/lib/wsl/lib")
_LOADER_CACHE = Path("/etc/ld.so.cache")
_SUCCESS = 0


class Driver:
    """Wraps the driver library that other code has already loaded into this process."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._cuda = library

    def device_count(self) -> int | None:
        """Count the devices. Return None before cuInit, and in a child forked after it."""
        count = ctypes.c_int()
        return count.value if self._cuda.cuDeviceGetCount(ctypes.byref(count)) == _SUCCESS else None

    def context_flags(self, device: int) -> int | None:
        """Return the flags of the device's primary context, or None if it is not active."""
        flags, active = ctypes.c_uint(), ctypes.c_int(0)
        result = self._cuda.cuDevicePrimaryCtxGetState(
            device, ctypes.byref(flags), ctypes.byref(active)
        )
        # An inactive context can leave junk in `active`.
        return flags.value if result == _SUCCESS and active.value == 1 else None

    def devices_with_context(self) -> list[int]:
        return [d for d in range(self.device_count() or 0) if self.context_flags(d) is not None]

    def uuid(self, device: int) -> str | None:
        """Return the UUID, without NVML's "GPU-" or "MIG-". Under MIG it is the instance's."""
        import uuid  # Here, to keep %load_ext quick.

        raw = ctypes.create_string_buffer(16)
        found = self._cuda.cuDeviceGetUuid_v2(raw, device) == _SUCCESS
        return str(uuid.UUID(bytes=raw.raw)) if found else None

    def name(self, device: int) -> str | None:
        name = ctypes.create_string_buffer(256)
        found = self._cuda.cuDeviceGetName(name, len(name), device) == _SUCCESS
        return name.value.decode(errors="replace") if found else None

    def wait_for(self, device: int) -> bool:
        """Block until a device that has a context is idle. Returns whether that succeeded."""
        context = ctypes.c_void_p()
        if self._cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) != _SUCCESS:
            return False
        try:
            if self._cuda.cuCtxPushCurrent_v2(context) != _SUCCESS:
                return False
            result: int = self._cuda.cuCtxSynchronize()
            self._cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
            return result == _SUCCESS
        finally:
            self._cuda.cuDevicePrimaryCtxRelease_v2(device)


_loaded: Driver | None = None


def loaded_driver() -> Driver | None:
    """Return the driver if this process has loaded it. A miss costs tens of microseconds."""
    global _loaded
    if _loaded is None and (library := _open_if_loaded()):
        _loaded = Driver(library)
    return _loaded


def is_initialised() -> bool:
    driver = loaded_driver()
    return driver is not None and driver.device_count() is not None


def devices_with_context() -> list[int]:
    driver = loaded_driver()
    return driver.devices_with_context() if driver else []


def could_be_initialised() -> bool:
    """Whether the machine has a driver, and the device mask lets this process see a GPU."""
    mask = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip()
    shows_a_device = mask[:1].isdigit() or mask.startswith(("GPU-", "MIG-"))
    return shows_a_device and is_installed()


def is_installed() -> bool:
    return _is_on_disk(_LIBRARY) or loaded_driver() is not None


def nvml_is_installed() -> bool:
    return _is_on_disk(_NVML_LIBRARY)


def is_under_wsl() -> bool:
    return "microsoft" in platform.release().lower()


@cache
def _is_on_disk(library: str) -> bool:
    # Not ctypes.util.find_library, which starts a process and can run a compiler.
    search_path = os.environ.get("PATH" if sys.platform == "win32" else "LD_LIBRARY_PATH", "")
    folders = [*search_path.split(os.pathsep), *_SYSTEM_FOLDERS]
    if any(os.path.exists(os.path.join(folder, library)) for folder in folders if folder):
        return True
    try:
        return library.encode() in _LOADER_CACHE.read_bytes()
    except OSError:
        return False


def _open_if_loaded() -> ctypes.CDLL | None:
    try:
        if sys.platform == "win32":
            loaded = ctypes.WinDLL("kernel32").GetModuleHandleW(_LIBRARY)
            return ctypes.CDLL(_LIBRARY) if loaded else None
        return ctypes.CDLL(_LIBRARY, mode=os.RTLD_NOLOAD | os.RTLD_LAZY)
    except TimeoutError:  # From the user's signal handler: this runs between their lines.
        raise
    except OSError:
        return None
