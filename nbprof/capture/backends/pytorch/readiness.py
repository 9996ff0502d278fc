"""Whether starting PyTorch's profiler now would change anything. Asking never does."""

from __future__ import annotations

import os
import sys
from typing import Any

from nbprof.gpu import driver
from nbprof.gpu.rocm import machine_has_rocm

_WSL2_DEVICE = "/dev/dxg"


def gpu_is_initialised(torch: Any) -> bool:
    if torch.version.hip:
        return bool(torch.cuda.is_initialized())
    return bool(torch.version.cuda) and driver.is_initialised()


def gpu_could_be_initialised(torch: Any) -> bool:
    if torch.version.hip:
        masks = (os.environ.get(f"{api}_VISIBLE_DEVICES") for api in ("HIP", "ROCR", "CUDA"))
        on_windows = sys.platform == "win32" or os.path.exists(_WSL2_DEVICE)
        return not any(mask in ("", "-1") for mask in masks) and (machine_has_rocm() or on_windows)
    return bool(torch.version.cuda) and driver.could_be_initialised()
