"""The driver's state, and which code changed it."""

import os

from tests.support.fake_driver import LOAD_DRIVER, create_context
from tests.support.kernel import by_cuda_index, state_note_codes


def test_each_change_is_traced_to_its_cell(kernel):
    assert "not loaded, so forking is still safe" in kernel.run("%gpustate").text
    state = kernel.state()
    assert (state["driver"], state["fork_safe"]) == ("not-loaded", True)
    assert by_cuda_index(state, "cuda_index_is_guess") == [True, True]
    assert kernel.value("'pynvml' in __import__('sys').modules") is False

    kernel.run(LOAD_DRIVER)
    assert (kernel.state()["driver"], kernel.state()["initialised_by"]) == ("loaded", None)

    first = kernel.run("cuda.cuInit(0)")
    second = kernel.run(f"%%capture\n{create_context(1)}")
    state = kernel.state()
    assert (state["driver"], state["fork_safe"]) == ("initialised", False)
    assert (
        state["initialised_by"].items() >= {"cell": first.count, "source": "cuda.cuInit(0)"}.items()
    )
    assert by_cuda_index(state, "primary_context") == [False, True]
    assert by_cuda_index(state, "nvml_index") == [1, 0]
    report = kernel.run("%gpustate")
    assert f"CUDA was initialised by {first.cell}. cuda.cuInit(0)" in report.text
    assert f"The context on cuda:1 was created by {second.cell}." in report.text
    assert "its context waits for the GPU by sleeping" in report.text
    assert "A context is what" in report.text
    assert 'get_context("spawn")' in report.text
    assert "restart the kernel" not in report.text
    assert "Fake &lt;b&gt;GPU" in report.html

    kernel.run("cuda.cuDevicePrimaryCtxRelease_v2(1)")
    others = "a = 'cuda:0'\nb = 'cuda:0'\nc = 'cuda:0'\n"
    again = kernel.run(f"{others}{create_context(1)}  # cuda:1\n%gpustate")
    assert f"cuda:1 was created by {again.cell}" in again.text
    assert f"… {create_context(1)}" in again.text


def test_what_was_there_before_loading(new_kernel, fake_driver, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(f"{LOAD_DRIVER}; cuda.cuInit(0)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    kernel = new_kernel(**fake_driver.environment)
    text = kernel.run("%gpustate").text
    assert "CUDA was initialised before nbprof was loaded" in text
    assert "restart the kernel and run `%load_ext nbprof`" in text

    kernel.run(f"%unload_ext nbprof\n{LOAD_DRIVER}; {create_context(0)}; nbprof.state();")
    text = kernel.run("%load_ext nbprof\n%gpustate").text
    assert "cuda:0 was created before nbprof was loaded" in text


def test_a_change_between_cells_is_not_blamed_on_the_next(kernel, tmp_path):
    kernel.run(f"{LOAD_DRIVER}; import os, threading; os.mkfifo('go'); os.mkfifo('done')")
    starter = kernel.run(
        "threading.Thread(target=lambda: [open('go'), cuda.cuInit(0), open('done', 'w')]).start()"
    )
    (tmp_path / "go").write_text("")
    (tmp_path / "done").read_text()
    assert f"by a background thread after {starter.cell}" in kernel.run("%gpustate").text


def test_a_profiled_cell_names_the_line(kernel):
    earlier = kernel.run(f"{LOAD_DRIVER}\ndef use_gpu():\n    {create_context(0)}")
    reply = kernel.run("%%gpuprofile\na = 1\ncuda.cuInit(0)\nuse_gpu()\nb = 2")
    assert f"CUDA was initialised by {reply.cell} line 3." in reply.text
    assert f"cuda:0 was created by {earlier.cell} line 3, called from {reply.cell}." in reply.text
    assert "none → active" in reply.html
    assert "? →" not in reply.text
    profile = kernel.profile()
    assert by_cuda_index(profile["state_before"], "primary_context") == [False, False]
    assert by_cuda_index(profile["state_after"], "primary_context") == [True, False]


def test_warnings(kernel):
    kernel.run(f"{LOAD_DRIVER}; import os, sys; cuda.cuInit(0)")
    assert kernel.state()["notes"] == []
    kernel.run(
        f"{create_context(0)}; os.environ.update(CUDA_VISIBLE_DEVICES='1,0', KINETO_USE_DAEMON='0')"
    )
    for report in (kernel.run("%gpustate").text, kernel.run("%%gpuprofile\npass").text):
        assert "cuda:0 has a context, but holds no tensors" in report
        assert "CUDA_VISIBLE_DEVICES was changed" in report
        assert "KINETO_USE_DAEMON" in report
    kernel.run("sys.modules['cupy'] = os")  # Its arrays would be invisible to us.
    assert "stray-context" not in state_note_codes(kernel)


def test_a_mask_changed_by_the_cell_that_initialised(kernel):
    kernel.run(
        f"{LOAD_DRIVER}; import os; cuda.cuInit(0); os.environ['CUDA_VISIBLE_DEVICES'] = '1'"
    )
    assert "cuda-setup" in state_note_codes(kernel)


def test_tracing_waits_for_the_driver_under_a_cuda_build(kernel):
    kernel.run(f"{LOAD_DRIVER}; import torch; torch.version.cuda = '13.0'")
    assert "--force" in kernel.run("%%gpuprofile\ntorch.ones(1).sin();").text
    kernel.run(f"%%gpuprofile\ntorch.ones(1)\ncuda.cuInit(0), {create_context(0)}\ntorch.zeros(1);")
    profile = kernel.profile()
    assert {"aten::ones", "aten::zeros"} & {op["name"] for op in profile["operators"]} == {
        "aten::zeros"
    }
    assert profile["gpu_trace"]["status"] == "missing"
    assert "gpu-work-missed" in kernel.note_codes()
