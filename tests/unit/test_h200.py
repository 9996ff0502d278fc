"""Our own recordings from an H200, made by the hardware tier with PyTorch 2.11 and JAX 0.11."""

import gzip
import json
from collections import Counter
from decimal import Decimal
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


def raw_events(file, *categories):
    """Read a trace with none of nbprof's code, and with its microseconds exact."""
    trace = json.loads(gzip.decompress((FOLDER / file).read_bytes()), parse_float=Decimal)
    return [each for each in trace["traceEvents"] if each.get("cat") in categories]


@pytest.mark.parametrize(
    ("file", "bottleneck"),
    [
        ("captured-graph.json.gz", "launch"),
        ("compiled-with-graphs.json.gz", "launch"),
        ("triton.json.gz", "compute"),
    ],
)
def test_pytorchs_times_are_the_files(file, bottleneck):
    figures, expected_ns = nbprof.load(FOLDER / file).to_dict(), Counter()
    for event in raw_events(file, "kernel"):
        expected_ns[event["name"]] += 1000 * event["dur"]
    assert {row["name"]: row["total_ns"] for row in figures["kernels"]} == expected_ns
    busy_us = end_us = 0
    work = raw_events(file, "kernel", "gpu_memcpy", "gpu_memset")
    for start, end in sorted((each["ts"], each["ts"] + each["dur"]) for each in work):
        busy_us += max(0, end - max(start, end_us))
        end_us = max(end, end_us)
    assert figures["devices"][0]["busy_ns"] == 1000 * busy_us
    assert figures["bottleneck"] == bottleneck


def test_the_kernels_of_a_graph_go_to_the_compiled_call_that_launched_it():
    file = "compiled-with-graphs.json.gz"
    calls = raw_events(file, "cuda_runtime")
    graphs = {each["args"]["correlation"] for each in calls if each["name"] == "cudaGraphLaunch"}
    events = nbprof.load(FOLDER / file).events
    replayed = events[(events.kind == "kernel") & events.correlation.isin(graphs)]
    assert len(replayed) == sum(
        each["args"]["correlation"] in graphs for each in raw_events(file, "kernel")
    )
    assert replayed.operator.str.startswith("## Call CompiledFxGraph").all()
    assert replayed.groupby("operator").correlation.nunique().tolist() == [5, 5]


def test_jax():
    figures = nbprof.load(FOLDER / "jax-training.xplane.pb.gz").to_dict()
    assert figures["gpu_trace"]["status"] == "complete"
    assert figures["notes"] == []
    assert {row["count"] % 10 for row in figures["kernels"]} == {0}
    assert len(figures["steps"]) == 10
    (device,) = figures["devices"]
    assert (device["kernel_count"], device["kernel_ns"]) == (230, 7_331_339)  # As JAX reads it.
    (train,) = (row for row in figures["operators"] if row["name"] == "PjitFunction(train)")
    assert (train["count"], train["gpu_ns"]) == (10, device["kernel_ns"])


def test_warmed_up_code_has_no_cold_start_though_the_profiler_paused_it():
    figures = nbprof.load(FOLDER / "compiled-with-graphs.json.gz").to_dict()
    idle = figures["devices"][0]["idle_by_cause"]
    assert (idle["cold_start"], idle["tracing"]) == (0, 2_562_273 + 2_687_642)
    assert [row["rule"] for row in figures["findings"]] == ["launch-bound"]
