"""A stand-in at the driver's edge, so that the real bindings and the real worker are tested."""

import os
import subprocess
from pathlib import Path

LOAD_DRIVER = "import ctypes; cuda = ctypes.CDLL('libcuda.so.1')"


def create_context(device):
    return f"cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), {device})"


def build(folder):
    source = Path(__file__).with_suffix(".c")
    for library in ("libcuda.so.1", "libnvidia-ml.so.1"):
        flags = ["-shared", "-fPIC", f"-Wl,-soname,{library}"]
        subprocess.run(
            [os.environ.get("CC", "cc"), *flags, source, "-o", folder / library], check=True
        )


class FakeDriver:
    """Start processes with `environment`, and change their faults at any time."""

    def __init__(self, libraries, faults_file):
        self._faults_file = faults_file
        self.environment = {
            "LD_LIBRARY_PATH": str(libraries),
            "FAKE_DRIVER_FAULTS": str(faults_file),
        }

    def set_faults(self, *faults):
        self._faults_file.write_text(" ".join(faults))
