"""AMD's driver, of which nbprof reads only whether it is there."""

import os


def machine_has_rocm() -> bool:
    return os.path.exists("/dev/kfd")
