"""Waiting for every device that has a context, and for no other."""

from __future__ import annotations

import threading
from collections.abc import Sized
from typing import Any

from nbprof.capture.pytorch import private
from nbprof.errors import warn
from nbprof.gpu import driver

_POLL_SECONDS = 0.05


def devices_in_use(torch: Any) -> list[int]:
    if torch.version.hip:
        return private.rocm_devices_with_context(torch) if torch.cuda.is_initialized() else []
    return driver.devices_with_context()


def wait_for_devices(torch: Any, devices: list[int], interrupts: Sized, patience: int) -> list[int]:
    """Return the devices that failed, or were still busy after `patience` interrupts."""
    if not devices:
        return []
    finished: list[int] = []

    def wait_for_each() -> None:
        finished.extend(device for device in devices if _wait_for(torch, device))

    # A wait inside the driver cannot be interrupted, and a kernel may never end.
    waiter = threading.Thread(target=wait_for_each, name="nbprof-device-wait", daemon=True)
    waiter.start()
    has_explained = False
    while waiter.is_alive() and len(interrupts) <= patience:
        if interrupts and not has_explained:
            warn("waiting for the GPU to finish its work; interrupt again to give up on that.")
            has_explained = True
        waiter.join(_POLL_SECONDS)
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
