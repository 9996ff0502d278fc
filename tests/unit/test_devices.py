import queue
import threading

import numpy as np
import pynvml
import pytest

from nbprof.analysis.tables.device_usage import usage_rows
from nbprof.capture import process_state
from nbprof.gpu import driver, worker
from nbprof.gpu.numbering import guess_from_mask
from nbprof.gpu.worker import thinned
from nbprof.model.state import DeviceState, Snapshot
from nbprof.views.report.blocks import Grid
from nbprof.views.report.excerpt import gpu_excerpt
from tests.support.made_up import small_trace
from tests.support.traces import changed, profile_from, samples_of

UUIDS = ["GPU-aa1", "MIG-cc", "GPU-aa2", "GPU-bb"]


@pytest.mark.parametrize(
    ("mask", "positions"),
    [
        (None, [0, 2, 3]),
        ("", []),
        ("2, 0", [3, 0]),
        ("1,7,0", [2]),
        ("-1,0", []),
        ("0,0", []),
        ("1gpu", [2]),
        ("GPU-b,GPU-aa1", [3, 0]),
        ("GPU-aa", []),
        ("MIG-cc", [1]),
    ],
)
def test_the_masks_grammar(mask, positions):
    assert guess_from_mask(mask, UUIDS) == {p: index for index, p in enumerate(positions)}


def test_thinning_keeps_each_devices_peak():
    memory = [(1, 9), (7, None), (2, 3), (2, 4)]
    rounds = [
        [[time, device, used] for device, used in enumerate(m)] for time, m in enumerate(memory)
    ]
    assert thinned(rounds) == [[[1, 0, 7], [0, 1, 9]], [[2, 0, 2], [3, 1, 4]]]


def test_usage_ignores_failed_readings_and_idle_samples():
    (usage,) = usage_rows(
        samples_of(
            [0, 0.5, 1, 2],
            utilization_percent=[0, 80, 80, 80],
            energy_joules=[10, np.nan, 30, np.nan],
            throttle_mask=[0x8, 0x1, 0x4, -1],
        )
    )
    assert (usage.energy_joules, usage.peak_memory_used_bytes) == (20, None)
    assert (usage.throttled_share, usage.throttle_reasons) == (0.5, ("power cap",))


def test_an_idle_worker_lets_go_of_nvml_and_wakes_on_demand(monkeypatch):
    calls, requests = queue.SimpleQueue(), queue.SimpleQueue()
    monkeypatch.setattr(worker, "_IDLE_SECONDS", 0.01)
    for name in ("start", "stop"):
        monkeypatch.setattr(worker.nvml, name, lambda name=name: calls.put(name))
    threading.Thread(target=worker.Worker().serve, args=[requests, None], daemon=True).start()
    for _ in range(2):
        requests.put("start")
        assert calls.get(timeout=30) == "start"
        assert calls.get(timeout=30) == "stop"


@pytest.mark.parametrize(
    ("system", "has_rocm", "word"), [("Linux", True, "ROCm"), ("Darwin", False, "Apple")]
)
def test_other_hardware_says_what_is_not_available(monkeypatch, system, has_rocm, word):
    monkeypatch.setattr(process_state, "machine_has_rocm", lambda: has_rocm)
    monkeypatch.setattr(process_state.platform, "system", lambda: system)
    (note,) = process_state.with_frameworks(
        Snapshot(driver="not-loaded", fork_safe=True), None
    ).notes
    assert word in note.text


@pytest.mark.parametrize(
    "use", ["x.to('cuda:1')", "x.cuda(1)", "f(device=1)", "torch.device('cuda', 1)", "x.to(1)"]
)
def test_a_long_cell_is_quoted_at_the_line_that_names_the_device(use):
    first = [f"{name} = f(device='cuda:10')" for name in "abc"]
    cell = "\n".join(["# On cuda:1.", *first, "pass", use])
    assert gpu_excerpt(cell, [None, 1]) == ("…", *first[:2], "…", use)


def test_memory_that_was_not_read_at_the_start_is_not_shown_as_a_change():
    def state(used):
        device = DeviceState(cuda_index=0, uuid="GPU-a", memory_used_bytes=used)
        return Snapshot(driver="initialised", fork_safe=False, devices=(device,))

    trace = changed(small_trace(), state_before=state(None), state_after=state(324 << 20))
    (grid,) = profile_from(trace)._report.all(Grid)
    assert grid.rows == [("cuda:0", "none", "324 MiB at the end")]


def test_a_driver_without_nvml_is_not_called_missing(monkeypatch):
    def fail():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", fail)
    monkeypatch.setattr(driver, "is_installed", lambda: True)
    with pytest.raises(worker.nvml.NotStarted, match="driver is installed, but NVML"):
        worker.nvml.start()
