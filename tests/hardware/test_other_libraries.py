"""Kernels that no PyTorch operator launches: Triton's, CuPy's, Numba's and JAX's."""

import pytest

from tests.support.kernel import by_name

TRITON = """
import torch, triton, triton.language as tl
@triton.jit
def twice(pointer, BLOCK: tl.constexpr):
    place = pointer + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(place, 2 * tl.load(place))
x = torch.zeros(1 << 26, device="cuda")
"""
CUPY = """
import cupy, torch
twice = cupy.ElementwiseKernel("float32 a", "float32 b", "b = 2 * a", "twice")
x = cupy.zeros(1 << 26, "float32")
"""
NUMBA = """
import numpy
numpy.row_stack = numpy.vstack  # NumPy 2.5 removed it, and numba-cuda still looks it up.
import numba.cuda, torch
@numba.cuda.jit
def twice(a):
    a[numba.cuda.grid(1)] *= 2
x = numba.cuda.device_array(1 << 26, "float32")
"""
JAX = """
import jax, jax.numpy as jnp
def loss(weights, x):
    for weight in weights:
        x = jnp.tanh(x @ weight)
    return jnp.square(x).mean()
@jax.jit
def train(weights, x):
    return [w - 0.01 * g for w, g in zip(weights, jax.grad(loss)(weights, x))]
side = 2048 if device == "cuda" else 64
weights, x = [jnp.eye(side) for _ in range(4)], jnp.ones((side, side))
"""
FLAX = """
import flax.linen as nn, jax, jax.numpy as jnp
class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(8, name="down")(nn.gelu(nn.Dense(512, name="up")(x)))
x = jnp.ones((4096 if device == "cuda" else 64, 256))
state = Net().init(jax.random.key(0), x)
@jax.jit
def train(state, x):
    gradients = jax.grad(lambda state: jnp.square(Net().apply(state, x)).mean())(state)
    return jax.tree.map(lambda weight, gradient: weight - 0.01 * gradient, state, gradients)
train(state, x);
"""


@pytest.mark.parametrize(
    ("setup", "launch"),
    [
        (TRITON, "twice[(1 << 16,)](x, 1024)"),
        (CUPY, "twice(x, x)"),
        (NUMBA, "twice[1 << 18, 256](x)"),
    ],
    ids=["triton", "cupy", "numba"],
)
def test_a_kernel_with_no_operator(machine, setup, launch):
    run = machine.compare(setup, f"for _ in range(10):\n    {launch}")
    assert len(run.work("twice")) == 10
    assert run.sources_of("twice") == {launch}
    (kernel,) = (each for each in run.figures["kernels"] if "twice" in each["name"])
    assert "abi" not in kernel["short_name"]
    assert kernel["defined_at"].startswith("In[2] line ")


def test_cupy_can_be_the_first_to_use_the_gpu(machine):
    run = machine.profile(machine.kernel(), f"{CUPY}for _ in range(10):\n    twice(x, x)")
    assert len(run.work("twice")) == 10
    assert run.sources_of("twice") == {"twice(x, x)"}


def test_cupy_alone_is_traced_with_force(machine):
    kernel, work = (
        machine.kernel(CUPY.replace(", torch", "")),
        "for _ in range(10):\n    twice(x, x)",
    )
    assert "add --force" in kernel.run(f"%%gpuprofile\n{work}").text
    run = machine.profile(kernel, work, "--force")
    run.check_whole()
    assert len(run.work("twice")) == 10
    assert "in PyTorch" not in run.reply.text


@pytest.mark.also_on("cpu")
def test_flax(machine):
    step = "state = jax.block_until_ready(train(state, x))"
    run = machine.profile(machine.kernel(FLAX), f"for _ in range(10):\n    {step}")
    run.check_whole()
    assert len(run.figures["steps"]) == 10
    assert {"up", "down"} <= by_name(run.figures["annotations"]).keys()
    assert run.figures["compiles"] == []


@pytest.mark.also_on("cpu")
def test_jax_training(machine):
    step = "weights = jax.block_until_ready(train(weights, x))"
    run = machine.compare(JAX, f"for _ in range(10):\n    {step}", framework="jax")
    assert run.figures["compiles"] == []
    (product,) = (row for row in run.figures["lines"] if "x @ weight" in row["source"])
    assert product["backward_gpu_ns" if machine.has_gpu else "backward_cpu_ns"] > 0
    assert run.sources_of("gemm" if machine.has_gpu else "dot") <= {step, product["source"].strip()}


@pytest.mark.also_on("cpu")
def test_a_jax_file_with_its_hlo(machine):
    """The recording is kept, to test the alignment of a command buffer's kernels elsewhere."""
    (machine.recordings / "jitted.py").write_text(f"device = {machine.device!r}{JAX}")
    kernel = machine.kernel(f"import sys; sys.path.append({str(machine.recordings)!r})")
    kernel.run(
        f"""
        from jitted import *
        import pathlib
        jax.block_until_ready(train(weights, x))
        with jax.profiler.trace("traced"):
            jax.block_until_ready(train(weights, x))
        (path,) = pathlib.Path("traced").rglob("*.xplane.pb")
        p = nbprof.load(path.rename({str(machine.recordings / "jitted.xplane.pb")!r}))
        """
    )
    assert 5 in kernel.value("p.lines[p.lines.file.str.endswith('jitted.py')].line.tolist()")


@pytest.mark.also_on("cpu")
def test_jax_from_its_import_to_a_recompile(machine):
    work = f"""{JAX}
for _ in range(5):
    weights = jax.block_until_ready(train(weights, x))
    nbprof.step()
jax.block_until_ready(train(weights, x[:32]));
"""
    run = machine.profile(machine.kernel(), work)
    compiles = [each for each in run.figures["compiles"] if each["function"] == "train"]
    assert [each["recompile"] for each in compiles] == [False, True]
    assert "float32[32," in compiles[1]["reason"]
    assert run.figures["gpu_trace"]["status"] == ("complete" if machine.has_gpu else "none")
    assert len(run.figures["steps"]) == 5
