"""nbprof imports nothing and starts nothing before the user's code does."""

import pytest

from tests.support.kernel import by_name, lines_of

HEAVY = "sorted({'torch', 'numpy', 'pandas', 'pynvml'} & set(__import__('sys').modules))"


def test_without_a_framework_there_are_line_times(new_kernel):
    kernel = new_kernel()
    assert kernel.value(HEAVY) == []
    reply = kernel.run(f"%%gpuprofile\nimport time\ntime.sleep(0.05)\n{HEAVY}")
    assert reply.result == "[]"
    assert "neither PyTorch nor JAX nor TensorFlow was imported" in reply.text
    profile = kernel.profile()
    assert lines_of(profile, reply.cell)[3]["cpu_ns"] >= 50e6
    assert profile["traced_ns"] == 0
    assert profile["gpu_trace"]["status"] == "none"


@pytest.mark.parametrize("separator", ["\n", "; "])
def test_pytorch_imported_inside_the_cell(new_kernel, separator):
    kernel = new_kernel()
    reply = kernel.run(f"%%gpuprofile\nimport torch{separator}torch.ones(2);")
    profile = kernel.profile()
    assert "aten::ones" in by_name(profile["operators"])
    assert "late-start" in kernel.note_codes()
    assert profile["traced_ns"] < profile["wall_ns"]
    assert reply.stderr + kernel.run("import time; time.sleep(0.3)").stderr == ""
    assert kernel.value("'torch._dynamo' in __import__('sys').modules") is False


def test_force_imports_pytorch(new_kernel):
    kernel = new_kernel()
    assert "'torch'" in kernel.run(f"%%gpuprofile --force\n{HEAVY}").result
    assert kernel.profile()["traced_ns"] > 0


def test_force_without_pytorch_still_runs_the_cell(new_kernel):
    kernel = new_kernel()
    kernel.run("import sys; sys.modules.update(torch=None, jax=None, tensorflow=None)")
    reply = kernel.run("%%gpuprofile --force\n6 * 7")
    assert reply.result == "42"
    assert "PyTorch cannot be imported" in reply.text


def test_kinetos_daemon_mode_works_and_is_mentioned(new_kernel):
    kernel = new_kernel(KINETO_USE_DAEMON="1")
    reply = kernel.run("%%gpuprofile\nimport torch\ntorch.ones(2);")
    assert "aten::ones" in reply.text
    assert "KINETO_USE_DAEMON" in reply.text
