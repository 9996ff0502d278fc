"""Kernels that no PyTorch operator launches: Triton's, CuPy's, Numba's and JAX's."""

import pytest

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


def test_cupy_can_be_the_first_to_use_the_gpu(machine):
    run = machine.profile(machine.kernel(), f"{CUPY}for _ in range(10):\n    twice(x, x)")
    assert len(run.work("twice")) == 10
    assert run.sources_of("twice") == {"twice(x, x)"}


@pytest.mark.also_on("cpu")
def test_jax_training(machine):
    step = "weights = jax.block_until_ready(train(weights, x))"
    run = machine.compare(JAX, f"for _ in range(10):\n    {step}", framework="jax")
    assert run.sources_of("" if machine.has_gpu else "PjitFunction") == {step}
    assert run.figures["compiles"] == []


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
