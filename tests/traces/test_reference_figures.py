import pytest

import nbprof
from tests.support.files import reloaded
from tests.traces.conftest import recordings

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
        assert device["comm_ns"] == expected["nccl_busy_ns"]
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


@pytest.mark.parametrize(
    ("path", "reference"), recordings("xplane-protobuf", "cuda-memory-snapshot")
)
def test_the_rest_are_named_whatever_they_are_called(path, reference, tmp_path):
    (tmp_path / "file").write_bytes(path.read_bytes())
    cause = "XPlane" if reference["format"] == "xplane-protobuf" else "memory snapshot"
    with pytest.raises(nbprof.Error, match=cause):
        nbprof.load(tmp_path / "file")


@pytest.mark.parametrize(("path", "reference"), recordings("kineto"))
def test_peak_memory(path, reference):
    rows = nbprof.load(path).to_dict()["memory"]
    whole = [row for row in rows if row["allocated_before_bytes"] is not None]
    peaks = [row["peak_allocated_bytes"] for row in whole if row["device"] != "cpu"]
    assert max(peaks, default=None) == reference["peak_gpu_allocated_bytes"]
