"""Decisions that depend on the system, and XLA's recordings from NVIDIA GPUs."""

import json
import os
import sys
from types import SimpleNamespace

import pytest

from nbprof.capture.backends.pytorch.readiness import gpu_could_be_initialised
from nbprof.doctor import checks
from nbprof.model.state import DeviceState, Snapshot
from nbprof.source.user_code import is_user_file
from tests.support.files import load_bytes, notes
from tests.support.traces import note_codes


@pytest.mark.parametrize(
    ("system", "device", "waits"),
    [
        ("linux", "/dev/kfd", True),
        ("linux", "/dev/dxg", True),
        ("win32", "", True),
        ("linux", "", False),
    ],
)
def test_rocm_is_waited_for_wherever_it_can_run(monkeypatch, system, device, waits):
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(os.path, "exists", lambda path: path == device)
    monkeypatch.setattr(os, "environ", {})
    assert gpu_could_be_initialised(SimpleNamespace(version=SimpleNamespace(hip="7"))) == waits


@pytest.mark.parametrize(("system", "level"), [("win32", "note"), ("linux", "ok")])
def test_the_doctor_knows_that_windows_needs_a_later_pytorch(monkeypatch, system, level):
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(checks, "_version", lambda _: "2.6.0+cu126")
    assert checks._check_torch_version().level == level


@pytest.mark.parametrize(
    ("devices", "words"),
    [((DeviceState(),), "built for AMD GPUs"), ((), "the driver cannot be read")],
)
def test_the_doctor_says_why_pytorch_has_no_gpu(monkeypatch, devices, words):
    trial = {"operators": 1, "has_gpu": False, "cuda": None, "hip": "7"}
    monkeypatch.setattr(checks, "_run_trial", lambda _: trial)
    monkeypatch.setattr(checks.driver, "is_installed", lambda: True)
    examination = checks.Examination()
    (check,) = examination._check_trial(Snapshot(driver="loaded", fork_safe=True, devices=devices))
    assert words in check.finding + examination.verdict


def test_inductors_code_is_never_the_users():
    assert not is_user_file(f"/scratch/cache/x7/cx7{'a' * 49}.py")
    assert not is_user_file(r"C:\Temp\torchinductor_ann\wrapper.py")
    assert is_user_file("/scratch/cache/x7/cx7_model.py")


def field(number, content):
    """A protobuf field: an integer below 128, or bytes of that length."""
    if isinstance(content, int):
        return bytes([number << 3, content])
    return bytes([number << 3 | 2, len(content)]) + content


@pytest.mark.parametrize("warning", [b"", b"Detected GPU events dropped on secret-host: 9"])
def test_an_xplane_with_nameless_statistics_and_a_warning(warning):
    nameless = field(2, b"/host:__ScopeRangeCallStack__") + field(6, field(1, 2) + field(4, 1))
    profile = load_bytes(field(1, nameless) + field(3, warning))
    assert (
        profile.to_dict()["truncated"] == ("profiler-full" in note_codes(profile)) == bool(warning)
    )
    assert "secret-host" not in notes(profile)


@pytest.mark.parametrize(
    ("calls", "lost"),
    [
        (["gemm", "gemm", "cuGraphInstantiateWithFlags", "cuGraphLaunch (CudaGraph:2) ran"], 0),
        (["gemm", "fusion ran", "cuGraphLaunch (CudaGraph:2) ran"], 1),
        (["CudaGraph", "cuGraphLaunch (CudaGraph:2)", "cuGraphLaunch (CudaGraph:2) ran"], 1),
    ],
    ids=["captured", "a lost kernel", "a lost graph"],
)
def test_launches_into_one_of_xlas_graphs_are_not_lost(calls, lost):
    def metadata(kind, name, pid):
        return {"ph": "M", "name": f"{kind}_name", "pid": pid, "tid": 1, "args": {"name": name}}

    def event(name, pid, number):
        times = {"ts": 10 * number + 3 * pid, "dur": 2, "args": {"correlation_id": number}}
        return {"ph": "X", "name": name, "pid": pid, "tid": 1, **times}

    events = [metadata("process", "/host:CPU", 1), metadata("process", "/device:GPU:0", 2)]
    events.append(metadata("thread", "Stream #7(Compute)", 2))
    for number, call in enumerate(calls):
        events.append(event(call.removesuffix(" ran"), 1, number))
        events += [event("kernel", 2, number)] if call.endswith(" ran") else []
    figures = load_bytes(json.dumps({"traceEvents": events}).encode()).to_dict()
    assert figures["gpu_trace"]["launches_without_activity"] == lost
