"""Our own recordings from an H200, made by the hardware tier with PyTorch 2.11 and JAX 0.11."""

from pathlib import Path

import pytest

import nbprof

FOLDER = Path(__file__).parents[1] / "data/h200"


@pytest.mark.parametrize(
    ("file", "kernel", "count", "graph_launches"),
    [
        ("captured-graph.json.gz", "sin_kernel", 10, 10),
        ("compiled-with-graphs.json.gz", "BinaryOpListAlpha", 5, 10),
        ("triton.json.gz", "twice", 10, 0),
    ],
)
def test_pytorch(file, kernel, count, graph_launches):
    profile = nbprof.load(FOLDER / file)
    figures, names = profile.to_dict(), profile.events.name
    assert figures["gpu_trace"]["status"] == "complete"
    assert figures["notes"] == []
    assert sum(row["count"] for row in figures["kernels"] if kernel in row["name"]) == count
    assert names.str.contains("GraphLaunch").sum() == graph_launches


def test_jax():
    figures = nbprof.load(FOLDER / "jax-training.xplane.pb.gz").to_dict()
    assert figures["gpu_trace"]["status"] == "complete"
    assert figures["notes"] == []
    assert {row["count"] % 10 for row in figures["kernels"]} == {0}  # It took ten steps.


def test_warmed_up_code_has_no_cold_start_though_the_profiler_paused_it():
    figures = nbprof.load(FOLDER / "compiled-with-graphs.json.gz").to_dict()
    idle = figures["devices"][0]["idle_by_cause"]
    assert (idle["cold_start"], idle["tracing"]) == (0, 2_562_273 + 2_687_642)
    assert [row["rule"] for row in figures["findings"]] == ["launch-bound"]
