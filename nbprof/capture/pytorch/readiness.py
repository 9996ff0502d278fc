"""Whether starting PyTorch's profiler now would change anything. Asking never does."""

from __future__ import annotations

import os
import sys
from enum import Enum
from typing import Any

from nbprof.gpu import driver

_ROCM_DEVICE = "/dev/kfd"


class Obstacle(Enum):
    """What tracing waits for: the reason if it never comes, and the moment if it does."""

    NO_FRAMEWORK = "PyTorch was not imported (--force imports it)", "when PyTorch was imported"
    DRIVER = (
        "the code did not initialise CUDA, which nbprof leaves to you (--force starts at once)",
        "when the code initialised CUDA",
    )


def imported_torch() -> Any:
    """PyTorch if its import has finished, else None."""
    torch = sys.modules.get("torch")
    is_importing = getattr(getattr(torch, "__spec__", None), "_initializing", False)
    return None if is_importing or not hasattr(torch, "autograd") else torch


def machine_has_rocm() -> bool:
    return os.path.exists(_ROCM_DEVICE)


def gpu_is_initialised(torch: Any) -> bool:
    if torch.version.hip:
        return bool(torch.cuda.is_initialized())
    return bool(torch.version.cuda) and driver.is_initialised()


def gpu_could_be_initialised(torch: Any) -> bool:
    if torch.version.hip:
        masks = (os.environ.get(f"{api}_VISIBLE_DEVICES") for api in ("HIP", "ROCR", "CUDA"))
        return not any(mask in ("", "-1") for mask in masks) and machine_has_rocm()
    return bool(torch.version.cuda) and driver.could_be_initialised()


def find_obstacle(torch: Any) -> Obstacle | None:
    if torch is None:
        return Obstacle.NO_FRAMEWORK
    if not gpu_is_initialised(torch) and gpu_could_be_initialised(torch):
        return Obstacle.DRIVER
    return None
