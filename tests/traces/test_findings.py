import re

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
    assert rules(folder / f"{name}.json.gz") in (["fp32-matmul"], ["fp32-matmul", "low-efficiency"])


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


@pytest.mark.parametrize(
    ("name", "bottleneck", "share", "never_said"),
    [
        ("kineto-2020-array-resnet50.json.gz", "launch", 0.34, "num_workers"),
        ("kineto-2021-resnet50-v100.json.gz", "dataloader", 0.32, "cpu-operator"),
        ("v100-ddp-cuda-graphs-2022.json.gz", "compute", 0.73, "pin_memory|launch-bound"),
        ("a100-alexnet-cuda-sync.json.gz", "cold_start", 0.84, "pageable-copy|allocator-churn"),
        ("a100-event-sync-three-streams.json.gz", "python", 0.95, "CUDA graphs"),
        ("v100-epoch-ns-timestamps.json.gz", "compute", 0.98, "TF32|bfloat16"),
        ("a100-ddp-nccl-metadata.json.gz", "launch", 0.65, "autocast"),
        ("rtx4090-llama-two-ranks", "communication", 0.53, "gradient|straggler"),
        ("a100-moe-stack-memory-shapes.json.gz", "cold_start", 0.85, "CUDA graphs"),
        ("rtx3060-compile-triton.json.gz", "compute", 0.99, r"torch\.compile"),
        ("b200-llm-eager.json.gz", "launch", 0.57, "autocast|DataLoader"),
        ("rtx3060-compile-cuda-graphs.json.gz", "compute", 1, r"torch\.compile"),
        ("mi250-toy-train.json.gz", "cold_start", 0.73, "2 steps"),
        ("mi300x-resnet-rccl.json.gz", "communication", 0.62, "autocast|16-bit"),
        ("rocm-vllm-decode-graph.json.gz", "compute", 0.99, "was idle"),
        ("jax-mi300x-eight-gpus.converted.trace.json.gz", "launch", 0.84, "orch|idle-devices"),
        ("nsys-2025-rtx3090.sqlite.gz", "launch", 0.37, r"Py|torch|\.item|copy-bound"),
    ],
)
def test_the_bottleneck_is_the_model_labelled_one(folder, name, bottleneck, share, never_said):
    profile = nbprof.load(folder / name)
    figures = profile.to_dict()
    time = figures["breakdown"]
    assert figures["bottleneck"] == bottleneck
    assert time["ns_by_cause"][bottleneck] / time["window_ns"] == pytest.approx(share, abs=0.04)
    assert not re.search(never_said, str(profile))


@pytest.mark.parametrize(
    ("name", "said", "never_said"),
    [
        ("a100-particle-batch2.json.gz", "larger batch.*CUDA graphs", "autocast|recision"),
        ("a100-particle-first-call.json.gz", "Warm up", "DataLoader|workers"),
        ("rtx3060-compile-graphs-fp32.json.gz", "TF32.*bfloat16", r"torch\.compile|CUDA graphs"),
        ("h100nvl-mlp-stacks.json.gz", "larger batch.*fused=True", "DataLoader"),
        ("rtx4090-llama-dim1024.json.gz", "Warm up.*Exchange less", "gradient"),
        ("nsys-course-lm-small.sqlite.gz", "Warm up.*larger batch", "pin_memory|pinned"),
        ("v100-resnet50-four-workers.json.gz", "float16.*channels_last", "num_workers"),
        ("flux-diffusion.json.gz", "products 59%.*float8", r"torch\.compile|CUDA graphs"),
        ("nsys-mfu-before.sqlite.gz", "fuse.*FlashAttention-3", "autocast|stopping to wait"),
    ],
)
def test_the_advice_is_the_model_labelled_one(folder, name, said, never_said):
    text = " ".join(str(nbprof.load(folder / "more" / name)).split())
    assert re.search(said, text)
    assert not re.search(never_said, text)
