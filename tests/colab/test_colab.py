"""The main job, on Colab's versions and with a shell like Colab's."""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.gpu.conftest import gpu_count
from tests.support.kernel import Kernel, by_name, lines_of

pytestmark = pytest.mark.colab

ROOT = Path(__file__).parents[2]
PINS = Path(__file__).with_name("pins.txt").read_text().splitlines()


@pytest.fixture
def kernel(tmp_path):
    arguments = ["--IPKernelApp.kernel_class=tests.colab.shell.ColabKernel"]
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow takes seconds to load')")
    with Kernel(cwd=ROOT, arguments=arguments, SIMGPU_MACHINE="new") as kernel:
        kernel.run(f"%load_ext nbprof\nimport nbprof, sys\nsys.path.append({str(tmp_path)!r})")
        assert kernel.value("type(get_ipython()).__module__") == "google.colab._shell"
        yield kernel


def test_installing_changes_none_of_colabs_packages():
    pins = dict(line.split("==") for line in PINS if not line.startswith("#"))
    assert {name: version(name).partition("+")[0] for name in pins} == pins
    assert sys.version_info[:2] == (3, 13)
    install = [sys.executable, "-m", "pip", "install", "--dry-run", "--quiet", "--report=-", ROOT]
    report = json.loads(subprocess.check_output(install))
    assert [each["metadata"]["name"] for each in report["install"]] == ["nbprof"]


@pytest.mark.parametrize("options", ["p", "p --memory --shapes"])
def test_a_pytorch_training_cell(kernel, options):
    if not gpu_count():
        pytest.skip("needs a GPU, real or simulated")
    earlier = kernel.run(
        """
        import torch
        model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh()).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        def loss_of(batch):
            return model(batch).sum()
        """
    )
    reply = kernel.run(
        f"""
        %%gpuprofile {options}
        !echo a magic
        for batch in torch.utils.data.DataLoader(torch.ones(80, 64), 8):
            loss_of(batch.cuda()).backward()
            optimizer.step()
        """
    )
    profile = kernel.value("p.to_dict()")
    lines, inner = lines_of(profile, reply.cell), lines_of(profile, earlier.cell)[5]
    assert profile["gpu_trace"]["status"] == "complete"
    assert len(profile["steps"]) == 10
    assert lines[2]["source"] == "!echo a magic"
    assert inner["source"] == "    return model(batch).sum()"
    assert lines[4]["gpu_ns"] > inner["gpu_ns"] > 0 < lines[5]["gpu_ns"]
    assert by_name(profile["modules"])["model.1 (Tanh)"]["count"] == 10
    assert "the gpu was" in reply.text.lower()
    assert reply.stderr == ""
    assert "data-nbprof-data" in reply.html

    for chart in ("timeline", "kernels", "steps", "devices", "memory"):
        assert kernel.value(f"p.plot.{chart}().to_plotly_json()['layout']['title']['text']")
    for widget in ("p.widget()", "nbprof.state().widget()"):
        assert (
            "application/vnd.jupyter.widget-view+json"
            in kernel.run(f"display({widget})").displays[0]
        )
    assert "model" in kernel.run("%gpumemory").text
    assert f"CUDA was initialised by {earlier.cell}" in kernel.run("%gpustate").text


def test_a_jax_training_cell(kernel):
    reply = kernel.run(
        """
        %%gpuprofile p
        import jax, jax.numpy as jnp
        train = jax.jit(lambda w, x: w - 0.01 * jax.grad(lambda w: jnp.tanh(x @ w).sum())(w))
        w, batches = jnp.ones((64, 64)), [jnp.ones((rows, 64)) for rows in (8, 8, 9, 10, 11)]
        for x in batches:
            w = train(w, x).block_until_ready()
            nbprof.step()
        """
    )
    profile = kernel.value("p.to_dict()")
    assert lines_of(profile, reply.cell)[6]["hits"] == len(profile["steps"]) == 5
    finding = profile["findings"][0]
    assert (finding["rule"], finding["file"], finding["line"]) == ("recompile", reply.cell, 6)
    assert reply.stderr == ""
    assert kernel.value("'tensorflow' in sys.modules") is False
