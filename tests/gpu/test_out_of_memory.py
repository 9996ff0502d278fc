"""In each case, doing what the report says must let the failed allocation succeed."""

import re

import pytest

from tests.gpu.conftest import gpu_count
from tests.support.kernel import Kernel, by_name
from tests.support.memory import MIB

pytestmark = pytest.mark.gpu

SET_UP = """
import gc, torch
from torch import nn
for index in range(torch.cuda.device_count()):
    whole = torch.cuda.get_device_properties(index).total_memory
    torch.cuda.set_per_process_memory_fraction((4 << 30) / whole, index)
def mib(count, device=0): return torch.empty(count << 20, dtype=torch.uint8, device=device)
def mlp(depth, width=1024):
    pairs = [(nn.Linear(width, width, device="cuda"), nn.ReLU()) for _ in range(depth)]
    return nn.Sequential(*[layer for pair in pairs for layer in pair])
model, deep, batch = mlp(2), mlp(80), torch.empty(1 << 14, 1024, device="cuda")
"""

LOSSES = """
losses = []
for _ in range(1000):
    output = model(batch)
    loss = output.sum()
    losses.append(loss)
"""
TOTAL = """
total = 0
for _ in range(1000):
    loss = model(batch).sum()
    total += loss
"""
SECOND_GPU = """
first, hog = mib(3000), mib(2800, 1)
def fill():
    try:
        return mib(2000, 1)
    except RuntimeError as error:
        raise ValueError("the stage failed") from error
fill()
"""
FRAGMENTED = """
keepsakes = []
large = [mib(256) for _ in range(13)]
del large
for _ in range(13):
    keepsakes.append((mib(250), mib(4)))
keepsakes = [small for _, small in keepsakes]
mib(1024)
"""


@pytest.fixture(scope="module")
def shared_kernel():
    if not gpu_count():
        pytest.skip("needs a CUDA build of PyTorch and a GPU")
    with Kernel(SIMGPU_MACHINE="new") as kernel:
        kernel.run("%load_ext nbprof\nimport nbprof")
        kernel.run(SET_UP)
        yield kernel


@pytest.fixture
def kernel(shared_kernel):
    yield shared_kernel
    shared_kernel.run("losses = total = loss = output = first = hog = keepsakes = Bank = None")
    shared_kernel.run("%gpumemory --release")


def run_out(kernel, code, magic="%%gpuprofile"):
    reply = kernel.run(f"{magic}\n{code.strip()}", expect_error=True)
    return reply, kernel.profile()


def follow_the_advice(kernel, reply, device=0):
    report = reply.displays[0]["text/plain"]
    promise = re.search(r"This frees ([\d.,]+) (.)iB, which makes room.*\n((?:    .*\n)+)", report)
    promised = float(promise[1].replace(",", "")) * {"M": MIB, "G": 1024 * MIB}[promise[2]]
    asked = re.search(r"asking for ([\d.,]+) (.)iB", reply.text)
    before = kernel.value(f"torch.cuda.memory_allocated({device})")
    kernel.run(promise[3])
    freed = before - kernel.value(f"torch.cuda.memory_allocated({device})")
    assert freed == pytest.approx(promised, rel=0.02)
    count = float(asked[1].replace(",", "")) * (1024 if asked[2] == "G" else 1)
    kernel.run(f"mib({round(count)}, {device});")
    return " ".join(promise[3].split())


@pytest.mark.parametrize(("code", "name"), [(LOSSES, "losses"), (TOTAL, "total")])
def test_kept_graphs_are_charged_to_the_variable(kernel, code, name):
    reply, profile = run_out(kernel, code)
    assert re.search(rf"of which 3\.\d+ GiB is in {name}\. Through autograd graphs", reply.text)
    assert "`.item()` or `.detach()`" in reply.text
    assert {finding["rule"] for finding in profile["findings"]} <= {"memory-pressure"}
    assert kernel.value("nbprof.memory().to_dict()['releasable_bytes']") <= 192 * MIB
    assert follow_the_advice(kernel, reply).startswith(f"del {name}")


def test_a_failure_in_a_deep_forward_pass_is_held_by_its_traceback(kernel):
    reply, _ = run_out(kernel, "deep(batch)")
    assert "is in the last traceback" in reply.text
    assert "activation checkpointing" in reply.text
    assert follow_the_advice(kernel, reply) == "%gpumemory --release"


def test_a_wrapped_failure_is_about_the_gpu_that_ran_out(kernel):
    if gpu_count() < 2:
        pytest.skip("needs two GPUs")
    reply, _ = run_out(kernel, SECOND_GPU)
    report = " ".join(reply.displays[0]["text/plain"].split())
    assert "asking for 1.95 GiB on cuda:1" in report
    assert "is in hog" in report
    assert "cuda:0" not in report
    assert follow_the_advice(kernel, reply, device=1) == "del hog %gpumemory --release"


def test_planted_fragmentation_names_what_pins_the_segments(kernel):
    reply, profile = run_out(kernel, FRAGMENTED)
    (finding,) = [each for each in profile["findings"] if each["rule"] == "fragmentation"]
    assert "The largest free block is 250 MiB" in finding["message"]
    assert "keepsakes (13 tensors of 52.0 MiB in all" in finding["message"]
    assert "expandable_segments:True" in finding["advice"]
    assert "Segments" in reply.html
    assert follow_the_advice(kernel, reply).startswith("del keepsakes")

    kernel.run("%env PYTORCH_ALLOC_CONF=expandable_segments:True")
    reply, _ = run_out(kernel, FRAGMENTED)
    kernel.run("%env PYTORCH_ALLOC_CONF=")
    assert "is fragmented" in reply.text
    assert "expandable" not in reply.text


def test_what_the_error_itself_freed_is_not_called_fragmentation(kernel):
    reply, _ = run_out(kernel, "torch.cat([mib(1500), mib(1500), mib(1500)])")
    assert "had itself built 2.93 GiB when it failed, and would fail again" in reply.text
    assert "PyTorch is limited to 4.00 GiB" in reply.text
    assert "fragmented" not in reply.text


@pytest.mark.parametrize(
    ("before", "cell", "advice"),
    [
        ("hog = mib(2200)", "hog = mib(2200)", "del hog"),
        ("hog = [mib(1100), mib(1100)]", "hog = [mib(1100), mib(1100)]", "del hog"),
        ("hog = mib(1500)", "(lambda a=None: [a := mib(1200), mib(1200)])();", "del hog"),
        ("first, hog = mib(2000), mib(1000)", "first.shape\nmib(1200);", "del hog"),
        ("class Bank: items = [mib(3000)]", "Bank.items += [mib(1000)]", "Bank.items.clear()"),
    ],
)
def test_the_cell_runs_once_the_advice_is_followed(kernel, before, cell, advice):
    kernel.run(before)
    kernel.run(cell, expect_error=True)
    assert follow_the_advice(kernel, kernel.run("%gpumemory")) == f"{advice} %gpumemory --release"
    kernel.run(cell)


def test_the_magic_gives_the_same_help_after_a_cell_that_was_not_profiled(kernel):
    kernel.run(LOSSES, expect_error=True)
    assert follow_the_advice(kernel, kernel.run("%gpumemory")).startswith("del losses")


def test_release_spares_outputs_that_hold_only_host_memory(kernel):
    on_host = kernel.run("torch.ones(3)").count
    kernel.run("%gpumemory --release")
    assert kernel.value(f"{on_host} in Out")


def test_the_peak_of_an_mlp_with_adam_follows_the_arithmetic(kernel):
    kernel.run(
        """
        def train(rows, width):
            net, x = mlp(4, width), torch.empty(rows, width, device="cuda")
            adam = torch.optim.Adam(net.parameters())
            for _ in range(3):
                adam.zero_grad()
                net(x).sum().backward()
                adam.step()
        older = sum(p.nbytes for m in (model, deep) for p in m.parameters())
        """
    )
    older = kernel.value("older")

    def peak(rows, width):
        reply = kernel.run(f"%%gpuprofile --memory\ntrain({rows}, {width})")
        row = by_name(r | {"name": r["device"]} for r in kernel.profile()["memory"])["cuda:0"]
        assert sum(row["peak_by_category"].values()) == row["peak_allocated_bytes"]
        return row["peak_by_category"], 4 * 4 * (width + 1) * width, reply.text

    parts, weights, text = peak(8, 4096)
    expected = {"weights": older + weights, "gradients": weights, "optimizer": 2 * weights}
    assert {name: parts[name] for name in expected} == pytest.approx(expected, rel=0.01)
    assert parts["activations"] < MIB

    parts, weights, text = peak(1 << 16, 1024)
    # The peak is in the last layer's backward pass, once its ReLU has freed one of four outputs.
    expected = {"weights": older + weights, "optimizer": 2 * weights, "activations": 3 * 256 * MIB}
    assert {name: parts[name] for name in expected} == pytest.approx(expected, rel=0.01)
    assert "torch.utils.checkpoint" in text


def test_outputs_that_pile_up_in_evaluation_are_named(kernel):
    reply = kernel.run(
        """
        %%gpuprofile --memory
        with torch.no_grad():
            output = [model(batch) for _ in range(20)]
        """
    )
    assert "At the peak: outputs of earlier batches 1.19 GiB" in reply.text
    assert "`.cpu()`" in reply.text
    reply = kernel.run(
        """
        %%gpuprofile --memory
        output = batch[:0]
        for _ in range(10):
            with torch.no_grad():
                loss = model(batch)
            output = torch.cat([output, loss])
        """
    )
    assert "eval_accumulation_steps" in reply.text
    assert "with their autograd graphs" not in reply.text
