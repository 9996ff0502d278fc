import pytest

from tests.gpu.conftest import gpu_count
from tests.support.tutorials import TUTORIALS, check_lessons, executed

pytestmark = pytest.mark.gpu

# The last two tutorials need gloo and JAX rather than CUDA PyTorch.
LESSONS = {
    "1": {"cell-4": ("GPU backward", "")},
    "2": {
        "cell-3": ("dataloader:", ""),
        "cell-6": ("python-bound:", "dataloader:"),
        "cell-12": ("faster than before", ""),
    },
    "3": {
        "cell-3": ("did not initialise CUDA", ""),
        "cell-4": ("Fork is safe: True and works: True", ""),
        "cell-7": ("CUDA was initialised by In[4]", "initialised: True"),
        "cell-10": ("was created by In[6] line 3", ""),
    },
    "4": {
        "cell-3": ("Memory on cuda:0 grew", ""),
        "cell-6": ("Your code", "memory-growth"),
        "cell-12": ("freeing 192 MiB", ""),
    },
    "5": {"cell-3": ("recompile:", ""), "cell-10": ("Your code", "recompile:")},
    "6": {"cell-3": ("step-jitter", ""), "cell-9": ("checkpoint", "")},
}


@pytest.mark.parametrize("path", TUTORIALS[: len(LESSONS)], ids=lambda path: path.stem)
def test_what_a_tutorial_teaches_really_appears(path, tmp_path, monkeypatch):
    if not gpu_count():
        pytest.skip("needs a CUDA build of PyTorch and a GPU")
    monkeypatch.setenv("SIMGPU_MACHINE", "new")
    check_lessons(executed(path, tmp_path), LESSONS[path.name[0]])
