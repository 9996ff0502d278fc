import queue
import threading

import numpy as np
import pytest

from nbprof.analysis.tables.device_usage import usage_rows
from nbprof.capture import process_state
from nbprof.gpu import worker
from nbprof.gpu.numbering import guess_from_mask
from nbprof.gpu.worker import thinned
from nbprof.model.state import Snapshot
from tests.support.traces import samples_of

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
        assert [calls.get(timeout=30), calls.get(timeout=30)] == ["start", "stop"]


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
