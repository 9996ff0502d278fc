"""A CUDA build of PyTorch, on hardware or on the simulated machine."""

import importlib.util
import subprocess
import sys
from functools import cache

import pytest

from tests.support.kernel import IGNORE_OTHER_TESTS

IS_SIMULATED = importlib.util.find_spec("simgpu") is not None

# Asked in the tests' own way, so that a mistake in nbprof's probe cannot hide itself.
DRIVER_STATE = """
import ctypes
def driver_state():
    "None before cuInit, and then the devices that have a context."
    cuda, count, flags, active = ctypes.CDLL("libcuda.so.1"), *(ctypes.c_int() for _ in range(3))
    if cuda.cuDeviceGetCount(ctypes.byref(count)):
        return None
    def is_active(device):
        cuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
        return active.value == 1
    return list(filter(is_active, range(count.value)))
"""


@cache
def gpu_count():
    code = "import torch; print(torch.cuda.device_count() if torch.version.cuda else 0)"
    return int(subprocess.run([sys.executable, "-c", code], capture_output=True).stdout or 0)


@pytest.fixture
def gpu_kernel(new_kernel, tmp_path):
    """Starts kernels that have not touched CUDA. Faults and the call log need the simulator."""

    def start(gpus=1, faults="", needs_simulator=False, **environment):
        if gpu_count() < gpus:
            pytest.skip(f"needs a CUDA build of PyTorch and {gpus} GPUs")
        if (faults or needs_simulator) and not IS_SIMULATED:
            pytest.skip("needs the simulated machine")
        log = str(tmp_path / "calls.log")
        kernel = new_kernel(
            SIMGPU_MACHINE="new", SIMGPU_FAULTS=faults, SIMGPU_LOG=log, **environment
        )
        kernel.run(DRIVER_STATE + IGNORE_OTHER_TESTS)
        return kernel

    return start


def kernel_lines(kernel, name):
    """The source line of each kernel that has `name` in its name."""
    kernels = "nbprof.last().events.query('kind == \"kernel\"')"
    return kernel.value(f"(lambda k: k[k.name.str.contains({name!r})].line.tolist())({kernels})")
