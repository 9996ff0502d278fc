from dataclasses import replace

import pytest

import nbprof
from tests.support.files import reloaded
from tests.support.traces import profile_from, trace_of
from tests.traces.conftest import REFERENCE, needs, recordings

pytestmark = pytest.mark.traces

READABLE = ("kineto", "legacy-autograd", "xla-json", "nsys-sqlite")
STATUS = {
    "a100-launches-without-kernels.json.gz": "missing",
    "a100-cupti-range-counters.json.gz": "missing",
    "cpu-only-windows-resnet18.json.gz": "none",
    "legacy-autograd-array.json.gz": "missing",
}
SAME_NAME = (
    *("busy_ns", "kernel_count", "kernel_ns", "stream_count", "memset_count", "memset_ns"),
    *("memcpy_count", "memcpy_ns", "memcpy_bytes", "memcpy_without_bytes"),
)


@pytest.mark.parametrize(("path", "reference"), recordings(*READABLE))
def test_figures_are_exact_and_survive_saving(path, reference, tmp_path):
    profile = nbprof.load(path)
    figures = profile.to_dict()
    assert [str(device["index"]) for device in figures["devices"]] == list(reference["devices"])
    for device, expected in zip(figures["devices"], reference["devices"].values(), strict=True):
        assert {key: device[key] for key in SAME_NAME} == {key: expected[key] for key in SAME_NAME}
        own = (k["total_ns"] for k in figures["kernels"] if "multimem_all_reduce" in k["name"])
        assert device["comm_ns"] == pytest.approx(expected["nccl_busy_ns"] + sum(own), rel=1e-3)
        assert device["comm_ns"] - device["comm_exposed_ns"] == expected["nccl_compute_overlap_ns"]
        assert device["busy_ns"] + device["idle_ns"] == figures["traced_ns"]
        assert device["rank"] == reference.get("rank")
    top = [(kernel["name"], kernel["count"], kernel["total_ns"]) for kernel in figures["kernels"]]
    assert top[:5] == [(k["name"], k["count"], k["ns"]) for k in reference["top_kernels"]]
    if "cpu_op_count" in reference:
        assert sum(row["count"] for row in figures["operators"]) == reference["cpu_op_count"]
    assert figures["gpu_trace"]["status"] == STATUS.get(path.name, "complete")
    unlaunched = reference["gpu_event_count"] - reference["gpu_events_with_launch"]
    assert figures["gpu_trace"]["activities_without_launch"] == unlaunched
    assert profile.events.device.count() == reference["gpu_event_count"]
    for report in (str(profile), profile._repr_html_()):
        assert "/home/" not in report
    for name in ("p.nbprof", "p.json.gz"):
        assert reloaded(profile, tmp_path / name).to_dict() == figures


@pytest.mark.parametrize(("path", "reference"), recordings("cuda-memory-snapshot"))
def test_a_memory_snapshot_has_the_reference_totals_whatever_it_is_called(
    path, reference, tmp_path
):
    (tmp_path / "file").write_bytes(path.read_bytes())
    profile = nbprof.load(tmp_path / "file")
    (row,), trace = profile.to_dict()["memory"], profile._analysis.fullest.trace
    assert row["allocated_bytes"] == reference["allocated_bytes"]
    assert row["reserved_bytes"] == reference["reserved_bytes"]
    assert len(trace.memory.segments) == reference["segment_count"]
    assert sum(len(segment.blocks) for segment in trace.memory.segments) == reference["block_count"]
    assert trace.memory.allocations.size_bytes.max() == reference["largest_alloc_bytes"]
    assert (trace.memory.allocations.size_bytes > 0).sum() == reference["history_count_by_action"][
        "alloc"
    ]
    assert profile.peak_tensors.bytes.sum() == row["peak_allocated_bytes"] <= row["reserved_bytes"]


@needs("jax-mi300x-eight-gpus.converted.trace.json.gz")
def test_an_xplane_agrees_with_its_json_twin(folder):
    ours, twin = (
        nbprof.load(folder / f"jax-mi300x-eight-gpus.{suffix}.gz").to_dict()
        for suffix in ("xplane.pb", "converted.trace.json")
    )
    for key in ("kernels", "gpu_trace"):
        assert ours[key] == twin[key]
    # Only the XPlane describes the devices. An MI300X has 304 compute units.
    assert ours["devices"] == [device | {"sm_count": 304} for device in twin["devices"]]


def test_a_folder_of_ranks_is_one_job(folder, tmp_path):
    name = "rtx4090-llama-two-ranks"
    job = nbprof.load(folder / name)
    figures = job.to_dict()
    for rank, (device, row) in enumerate(zip(figures["devices"], figures["ranks"], strict=True)):
        (expected,) = REFERENCE[f"{name}/rank-{rank}.json.gz"]["devices"].values()
        assert {key: device[key] for key in SAME_NAME} == {key: expected[key] for key in SAME_NAME}
        assert device["rank"] == rank
        assert row["comm_ns"] == expected["nccl_busy_ns"]
        assert device["busy_ns"] + device["idle_ns"] == figures["traced_ns"]
    assert [finding.rule for finding in job.findings] == [
        "cold-start",  # Rank 1's, which makes rank 0's first collective slow.
        "slow-collective",
        "exposed-communication",
        "missing-no-grad",
    ]
    assert reloaded(job, tmp_path / "job.nbprof").to_dict() == figures


def test_a_planted_clock_offset_is_recovered_in_a_real_job(folder):
    first, second = (
        nbprof.load(folder / f"rtx4090-llama-two-ranks/rank-{rank}.json.gz") for rank in (0, 1)
    )
    ahead = profile_from(
        replace(trace_of(second), origin_ns=trace_of(second).origin_ns + 5_000_000)
    )
    usual, planted = (nbprof.merge([first, p]).ranks.clock_offset_ns[1] for p in (second, ahead))
    assert planted - usual == pytest.approx(5_000_000, abs=100_000)


@pytest.mark.parametrize(("path", "reference"), recordings("kineto"))
def test_peak_memory(path, reference):
    rows = nbprof.load(path).to_dict()["memory"]
    whole = [row for row in rows if row["allocated_before_bytes"] is not None]
    peaks = [row["peak_allocated_bytes"] for row in whole if row["device"] != "cpu"]
    assert max(peaks, default=None) == reference["peak_gpu_allocated_bytes"]
