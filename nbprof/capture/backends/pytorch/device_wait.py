"""Waiting for every device that has a context, and for no other."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any

from nbprof.capture.backends.base import wait_in_background
from nbprof.capture.backends.pytorch import private
from nbprof.gpu import driver


def devices_in_use(torch: Any) -> list[int]:
    if torch.version.hip:
        return private.rocm_devices_with_context(torch) if torch.cuda.is_initialized() else []
    return driver.devices_with_context()


def wait_for_devices(torch: Any, devices: list[int], interrupts: Sized, patience: int) -> list[int]:
    """Return the devices that failed, or were still busy after more than `patience` interrupts."""
    if not devices:
        return []
    finished: list[int] = []

    def wait_for_each() -> bool:
        finished.extend(device for device in devices if _wait_for(torch, device))
        return True

    wait_in_background(wait_for_each, interrupts, patience)
    return [device for device in devices if device not in finished]


def _wait_for(torch: Any, device: int) -> bool:
    if not torch.version.hip:
        cuda = driver.loaded_driver()
        return cuda is not None and cuda.wait_for(device)
    try:
        torch.cuda.set_device(device)  # On this thread only. Otherwise it would fall back on 0.
        torch.cuda.synchronize(device)
    except RuntimeError:
        return False
    return True
