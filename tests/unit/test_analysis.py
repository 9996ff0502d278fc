"""Figures from made-up traces, and the vectorised algorithms against plain ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbprof.analysis.core.nesting import Nesting
from nbprof.model.columns import NONE
from nbprof.model.events import Events, Kind
from nbprof.model.intervals import Intervals
from tests.support.kernel import by_name
from tests.support.traces import kernel, launch, operator, profile_of, span

spans = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 60), st.integers(0, 30)), max_size=40)


@given(spans)
def test_union_matches_counting_instants(spans):
    union = Intervals.union([s for _, s, _ in spans], [s + d for _, s, d in spans])
    instants = {t for _, start, duration in spans for t in range(start, start + duration)}
    assert union.total_ns == len(instants)
    before = union.covered_before(np.arange(-1, 95))
    assert before.tolist() == [sum(t < time for t in instants) for time in range(-1, 95)]


@given(spans)
def test_nesting_matches_a_plain_search(spans):
    lane, start, duration = np.array(spans, int).reshape(-1, 3).T
    nesting = Nesting(Events.of(start, end_ns=start + duration, lane=lane, kind=0), Kind.OPERATOR)
    nodes = list(zip(nesting.lane, nesting.start_ns, nesting.end_ns, strict=True))

    def last_around(candidates, lane, start, end):
        around = [
            i for i, n in enumerate(candidates) if n[0] == lane and n[1] <= start <= end <= n[2]
        ]
        return max(around, default=NONE)

    assert nesting.parent.tolist() == [
        last_around(nodes[:i], *node) for i, node in enumerate(nodes)
    ]
    found = nesting.innermost(np.ones(90, int), np.arange(90))
    assert found.tolist() == [last_around(nodes, 1, time, time) for time in range(90)]


def test_operator_times_count_recursion_once():
    figures = profile_of(
        operator("outer", 0, 100),
        operator("sum", 10, 50),
        operator("sum", 20, 30),
        launch(1, 25),
        launch(2, 80),
        kernel("a", 1, 200, 7),
        kernel("b", 2, 210, 3),
    ).to_dict()
    rows = {row.pop("name"): list(row.values())[:5] for row in figures["operators"]}
    assert rows == {
        "sum": [2, 50_000, 50_000, 7000, 7000],
        "outer": [1, 100_000, 50_000, 10_000, 3000],
    }


def test_busy_time_is_a_union_and_communication_can_hide():
    (device,) = profile_of(
        kernel("gemm", 1, 0, 10),
        kernel("ncclDevKernel_AllReduce", 2, 6, 10, stream=9),
        kernel("Memcpy HtoD", 3, 30, 10, cat="gpu_memcpy", bytes=64),
    ).to_dict()["devices"]
    expected = {"busy_ns": 26_000, "idle_ns": 14_000, "comm_ns": 10_000, "comm_exposed_ns": 6000}
    assert {key: device[key] for key in expected} == expected
    assert (device["memcpy_bytes"], device["stream_count"]) == (64, 2)


def test_backward_goes_to_the_last_forward_operator_with_its_number():
    figures = profile_of(
        span("python_function", "nn.Module: Peeks", 0, 9),
        operator("aten::empty", 1, 5, sequence=4),
        span("python_function", "nn.Module: Owns", 10, 9),
        operator("aten::mm", 11, 5, sequence=4),
        operator("MmBackward0", 30, 20, tid=2, sequence=4, backward=True),
        operator("aten::mm", 32, 10, tid=2),
        launch(1, 34, tid=2),
        kernel("gemm", 1, 60, 8),
    ).to_dict()
    backward = {name: row["backward_gpu_ns"] for name, row in by_name(figures["modules"]).items()}
    assert backward == {"nn.Module: Owns": 8000, "nn.Module: Peeks": 0}


ANSWERED = [launch(1, 0), kernel("k", 1, 5, 1)]
CAPTURE = [launch(8, 10, "cudaStreamBeginCapture"), launch(9, 30, "cudaStreamEndCapture")]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([operator("aten::mm", 0, 1)], ("none", 0, 0, 0)),
        (ANSWERED, ("complete", 1, 0, 0)),
        ([launch(2, 20)], ("missing", 1, 1, 0)),
        ([*ANSWERED, launch(2, 20, "hipGraphLaunch")], ("partial", 2, 1, 0)),
        ([*ANSWERED, kernel("early", 7, 0, 1)], ("complete", 1, 0, 1)),
        ([*ANSWERED, launch(2, 20, "cudaMemcpyAsync")], ("complete", 1, 0, 0)),
        ([*ANSWERED, launch(2, 20, "cudaLaunchHostFunc")], ("complete", 1, 0, 0)),
        ([*ANSWERED, *CAPTURE, launch(2, 20, tid=2)], ("complete", 1, 0, 0)),
        ([*ANSWERED, *CAPTURE, launch(2, 40)], ("partial", 2, 1, 0)),
        ([*ANSWERED, launch(2, 0.5, "cuLaunchKernel", dur=1)], ("complete", 1, 0, 0)),
    ],
)
def test_the_self_check(events, expected):
    assert tuple(profile_of(*events).to_dict()["gpu_trace"].values()) == expected


def test_empty_tables_keep_their_columns():
    profile = profile_of()
    assert profile.lines.gpu_ns.dtype == profile.kernels.total_ns.dtype == np.int64
    assert len(profile.events) == len(profile.modules) == len(profile.operators) == 0
    assert str(profile) == "The trace holds no work."


def test_a_launch_with_a_stale_thread_id_belongs_to_the_operator_whose_id_it_bears():
    link = {"External id": 9}
    add = span("cpu_op", "aten::add", 0, 10, **link) | {"tid": 31}
    call = span("cuda_runtime", "cudaLaunchKernel", 3, 2, correlation=1, **link) | {"tid": 17}
    assert profile_of(add, call, kernel("k", 1, 7, 20)).operators.gpu_ns.tolist() == [20_000]
