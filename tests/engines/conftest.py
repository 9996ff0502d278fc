"""Real JAX, torchrun and ipyparallel, on the CPU."""

import pytest


@pytest.fixture(scope="package", autouse=True)
def _on_one_cpu_thread():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        yield
