"""FLOPs against an independent count, and replays against what was recorded."""

from itertools import pairwise

import numpy as np
import pytest

import nbprof
from nbprof.analysis.replay.replay import Factors, Replay
from tests.traces.conftest import recordings

pytestmark = pytest.mark.traces
ATTENTION = "_scaled_dot_product_efficient_attention"


@pytest.mark.parametrize(
    ("name", "flops"),
    [
        ("a100-moe-stack-memory-shapes", {"addmm": 945312235520, "bmm": 5368709120}),
        ("mi300x-resnet-rccl", {"convolution": 210546524160, "convolution_backward": 210546524160}),
        (
            "rtx3060-compile-triton",
            {"mm": 472446402560, ATTENTION: 10737418240, f"{ATTENTION}_backward": 26843545600},
        ),
        ("b200-llm-eager", {"addmm": 235693670400}),
        ("kineto-2021-resnet50-v100", {"mm": 1572864000, "convolution": None}),
    ],
)
def test_flops(folder, name, flops):
    rows = {
        row["name"]: row for row in nbprof.load(folder / f"{name}.json.gz").to_dict()["operators"]
    }
    assert {operator: rows[f"aten::{operator}"]["flops"] for operator in flops} == flops


def test_float32_products_are_judged_against_the_float32_roof(folder):
    operators = nbprof.load(folder / "a100-moe-stack-memory-shapes.json.gz").operators
    assert operators.set_index("name").peak_share["aten::addmm"] == pytest.approx(0.83, abs=0.005)


@pytest.mark.parametrize(("path", "_reference"), recordings("kineto"))
def test_a_replay_with_no_change_keeps_every_kernel_in_place(path, _reference):
    (process,) = nbprof.load(path)._analysis.processes
    run = Replay(process, Factors(), 0, process.trace.wall_ns)
    assert np.array_equal(run.end_ns, run.traced_ns(process.dependencies.nodes.end_ns))


def test_the_step_with_no_loader_is_near_the_one_measured_with_workers(folder):
    result = nbprof.load(folder / "kineto-2021-resnet50-v100.json.gz").what_if(dataloader=0)
    assert result.after_ns == pytest.approx(126e6, rel=0.08)


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [
        ("b200-llm-eager", 0, 0.1),
        ("rtx3060-compile-triton", 0.3, 0.5),
        ("v100-epoch-ns-timestamps", 0.4, 0.5),
    ],
)
def test_what_a_gpu_twice_as_fast_saves(folder, name, least, most):
    result = nbprof.load(folder / f"{name}.json.gz").what_if(gpu=0.5)
    assert least <= 1 - result.after_ns / result.before_ns <= most


@pytest.mark.parametrize(
    "name", ["rtx3060-compile-triton", "rtx3060-compile-cuda-graphs", "v100-epoch-ns-timestamps"]
)
def test_any_range_of_a_busy_gpu_gains_from_a_faster_one(folder, name):
    profile = nbprof.load(folder / f"{name}.json.gz")
    window = profile._analysis.accounted[0].window.spans
    edges_ns = np.linspace(window.start_ns[0], window.end_ns[-1], 8)
    for start_ns, end_ns in pairwise(edges_ns):
        result = profile.between(start_ns, end_ns).what_if(gpu=0.5)
        assert 0.5 <= result.after_ns / result.before_ns < 0.6
        assert result.next_limit == "compute"


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("rtx4090-llama-two-ranks", "One all_gather"),
        ("mi300x-resnet-rccl.json.gz", "bus bandwidth"),
    ],
)
def test_slow_collectives(folder, name, said):
    (finding,) = (f for f in nbprof.load(folder / name).findings if f.rule == "slow-collective")
    assert said in finding.message
