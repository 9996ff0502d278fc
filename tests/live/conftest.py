"""Real kernels and real PyTorch, on the CPU. With the GPUs hidden, any build of PyTorch will do."""

import pytest

from tests.support.kernel import IGNORE_OTHER_TESTS, Kernel


@pytest.fixture(scope="package", autouse=True)
def _hide_gpus():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture(scope="package")
def _shared_kernel(_hide_gpus, tmp_path_factory):
    with Kernel(cwd=tmp_path_factory.mktemp("notebook"), OMP_NUM_THREADS="1") as kernel:
        kernel.run(f"%load_ext nbprof\n{IGNORE_OTHER_TESTS}")
        yield kernel


@pytest.fixture
def kernel(_shared_kernel):
    """A kernel with PyTorch imported. Each test must leave it with no hook or trace running."""
    _shared_kernel.run(
        """
        import asyncio, os, sys, threading, time
        import nbprof, torch
        from torch import nn
        x = torch.ones(8, 8)
        """
    )
    yield _shared_kernel
    assert _shared_kernel.run("%gputrace status").stdout == "No trace is running.\n"
    hooks = ["sys.gettrace()", "sys.getprofile()", "torch.autograd._profiler_enabled()"]
    assert _shared_kernel.value(f"list(filter(eval, {hooks}))") == []
