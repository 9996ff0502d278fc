import pytest

from tests.gpu.conftest import IS_SIMULATED, gpu_count
from tests.support.tutorials import TUTORIALS, executed, false_claims

pytestmark = pytest.mark.gpu

ON_CUDA = [path for path in TUTORIALS if not path.stem.endswith(("two-ranks", "jax"))]


@pytest.mark.parametrize("path", ON_CUDA, ids=lambda path: path.stem)
def test_the_text_is_true_on_a_gpu(path, monkeypatch):
    if not gpu_count():
        pytest.skip("needs a CUDA build of PyTorch and a GPU")
    monkeypatch.setenv("SIMGPU_MACHINE", "new")
    machine = "simulator" if IS_SIMULATED else "gpu"
    notebook, _ = executed(path, again=False)
    assert not (problems := false_claims(path, notebook.cells, machine)), problems
