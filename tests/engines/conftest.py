"""Real JAX, torchrun and ipyparallel, on the CPU."""

import pytest


@pytest.fixture(autouse=True)
def _on_one_cpu_thread(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
