import pytest

import nbprof
from tests.traces.conftest import recordings

pytestmark = pytest.mark.traces

STATUS = {
    "a100-launches-without-kernels.json.gz": "missing",
    "a100-cupti-range-counters.json.gz": "missing",
    "cpu-only-windows-resnet18.json.gz": "none",
}
SAME_NAME = (
    *("busy_ns", "kernel_count", "kernel_ns", "stream_count", "memset_count", "memset_ns"),
    *("memcpy_count", "memcpy_ns", "memcpy_bytes", "memcpy_without_bytes"),
)


@pytest.mark.parametrize(("path", "reference"), recordings("kineto"))
def test_kineto_figures_are_exact(path, reference):
    profile = nbprof.load(path)
    figures = profile.to_dict()
    assert [str(device["index"]) for device in figures["devices"]] == list(reference["devices"])
    for device, expected in zip(figures["devices"], reference["devices"].values(), strict=True):
        assert {key: device[key] for key in SAME_NAME} == {key: expected[key] for key in SAME_NAME}
        assert device["comm_ns"] == expected["nccl_busy_ns"]
        assert device["comm_ns"] - device["comm_exposed_ns"] == expected["nccl_compute_overlap_ns"]
        assert device["busy_ns"] + device["idle_ns"] == figures["traced_ns"]
        assert device["rank"] == reference["rank"]
    top = [(kernel["name"], kernel["count"], kernel["total_ns"]) for kernel in figures["kernels"]]
    assert top[:5] == [(k["name"], k["count"], k["ns"]) for k in reference["top_kernels"]]
    assert sum(row["count"] for row in figures["operators"]) == reference["cpu_op_count"]
    assert figures["gpu_trace"]["status"] == STATUS.get(path.name, "complete")
    unlaunched = reference["gpu_event_count"] - reference["gpu_events_with_launch"]
    assert figures["gpu_trace"]["activities_without_launch"] == unlaunched
    assert profile.events.device.count() == reference["gpu_event_count"]
    for report in (str(profile), profile._repr_html_()):
        assert "/home/" not in report
