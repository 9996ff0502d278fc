import pytest

import nbprof
from tests.traces.conftest import recordings

pytestmark = pytest.mark.traces


def rules(path):
    return [finding.rule for finding in nbprof.load(path).findings]


def test_a_loader_without_workers_leads_and_one_with_workers_is_clear(folder):
    assert rules(folder / "kineto-2021-resnet50-v100.json.gz")[0] == "dataloader"
    assert "dataloader" not in rules(folder / "kineto-2020-array-resnet50.json.gz")


@pytest.mark.parametrize("name", ["rtx3060-compile-triton", "rtx3060-compile-cuda-graphs"])
def test_a_busy_gpu_has_no_finding_about_idle_time(folder, name):
    assert rules(folder / f"{name}.json.gz") == ["fp32-matmul"]


def test_missing_records_give_no_finding(folder):
    assert rules(folder / "a100-launches-without-kernels.json.gz") == []


@pytest.mark.parametrize(("path", "reference"), recordings("kineto"))
def test_causes_sum_to_idle_time_and_steps_are_found(path, reference):
    figures = nbprof.load(path).to_dict()
    for device in figures["devices"]:
        assert sum(device["idle_by_cause"].values()) == device["idle_ns"]
    assert len(figures["steps"]) == reference["profiler_step_count"]


def test_the_activations_of_one_forward_pass_are_not_a_leak(folder):
    assert "memory-growth" not in rules(folder / "a100-moe-stack-memory-shapes.json.gz")
