"""Real kernels and the real NVML worker, over the fake driver."""

import pytest


@pytest.fixture
def kernel(new_kernel, fake_driver):
    return new_kernel(**fake_driver.environment)
