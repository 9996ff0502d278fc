"""Each field fails alone, and each way for NVML to fail gives a true report."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from nbprof.model.state import NVML_NOTE
from tests.support.fake_driver import LOAD_DRIVER, create_context
from tests.support.kernel import by_cuda_index, notes_of, state_note_codes

MIB = 1 << 20


@pytest.fixture
def nbprof_command(fake_driver):
    def run(*arguments, faults=()):
        fake_driver.set_faults(*faults)
        environment = {**os.environ, **fake_driver.environment}
        command = [sys.executable, "-m", "nbprof", *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.stderr == ""
        return done

    return run


@pytest.mark.parametrize(
    ("fault", "field", "value", "reason"),
    [
        ("", "memory_used_bytes", 100 * MIB, None),
        ("", "power_watts", 75.5, None),
        ("", "default_power_limit_watts", 70, None),
        ("", "energy_joules", None, "not offered by this driver"),
        ("no_memory", "memory_used_bytes", None, "not supported"),
        ("unified", "memory_total_bytes", None, "shares the host's memory"),
        ("no_power", "power_watts", None, "not supported"),
        ("hot", "throttle_reasons", ["too hot (hardware)"], None),
        ("garbage", "processes", None, "implausible"),
    ],
)
def test_a_field(nbprof_command, fault, field, value, reason):
    device = json.loads(nbprof_command("state", "--json", faults=[fault]).stdout)["devices"][0]
    assert (device[field], device["temperature_c"]) == (value, 41)
    assert reason in device["unavailable"][field] if reason else field not in device["unavailable"]


@pytest.mark.parametrize(
    ("fault", "sentence"),
    [("no_driver", "not running"), ("mismatch", "differ in version"), ("no_gpu", "has no GPU")],
)
def test_no_devices_is_one_sentence(nbprof_command, fault, sentence):
    done = nbprof_command("state", faults=[fault])
    assert done.returncode == 0
    assert sentence in done.stdout.splitlines()[0]


def test_the_old_pynvml_package_is_named(nbprof_command, tmp_path, monkeypatch):
    source = Path(find_spec("pynvml").origin).read_text()
    (tmp_path / "pynvml.py").write_text(f"{source}\ndel nvmlMemory_v2")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "pip uninstall pynvml" in " ".join(nbprof_command("state").stdout.split())


def test_the_ordinary_power_cap_is_not_called_throttling(nbprof_command):
    hot, capped = (nbprof_command("state", faults=[fault]).stdout for fault in ("hot", "capped"))
    assert "throttled" in hot
    assert "throttled" not in capped
    assert "power cap" in capped


def test_mig_instances_are_listed_under_their_gpu(nbprof_command):
    devices = json.loads(nbprof_command("state", "--json", faults=["mig"]).stdout)["devices"]
    assert [(d["nvml_index"], d["uuid"][:5]) for d in devices] == [
        (0, "GPU-a"),
        (0, "MIG-c"),
        (1, "GPU-b"),
    ]
    assert devices[1]["unavailable"]["utilization_percent"] == "not supported by this device"


def test_the_doctor_sees_a_pytorch_that_cannot_use_the_gpus(nbprof_command):
    done = nbprof_command("doctor")
    assert done.returncode == 1
    assert "Driver 999.1" in done.stdout
    assert "None" not in done.stdout
    assert "FAIL" in done.stdout
    assert "will not work" in done.stdout


def test_a_lost_gpu_and_a_container(kernel, fake_driver):
    kernel.run(f"{LOAD_DRIVER}; cuda.cuInit(0); {create_context(1)}")
    assert by_cuda_index(kernel.state(), "processes")[1][0]["is_this_process"]
    fake_driver.set_faults("lost", "container")
    state = kernel.state()
    assert by_cuda_index(state, "temperature_c") == [None, 41]
    assert "lost" in by_cuda_index(state, "unavailable")[0]["temperature_c"]
    assert state_note_codes(kernel).count(NVML_NOTE) == 1


@pytest.mark.parametrize(("fault", "cause"), [("hang", "stopped answering"), ("crash", "crashed")])
def test_a_failed_worker_is_replaced(kernel, fake_driver, fault, cause):
    kernel.run(f"{LOAD_DRIVER}; cuda.cuInit(0); {create_context(1)}")
    fake_driver.set_faults(fault)
    state = kernel.state()
    assert cause in notes_of(state)
    assert by_cuda_index(state, "primary_context") == [False, True]
    assert by_cuda_index(state, "memory_used_bytes") == [None, None]
    assert cause in kernel.run("%%gpuprofile\npass").text
    fake_driver.set_faults()
    assert by_cuda_index(kernel.state(), "memory_used_bytes") == [200 * MIB, 100 * MIB]


def test_samples_arrive_while_the_kernel_holds_the_gil(kernel, fake_driver):
    fake_driver.set_faults("busy", "hot")
    kernel.state()
    reply = kernel.run("%%gpuprofile\nimport ctypes; ctypes.PyDLL(None).sleep(2);")
    usage = kernel.profile()["device_usage"][0]
    assert usage["sample_count"] > 5
    assert (usage["peak_memory_used_bytes"], usage["energy_joules"]) == (100 * MIB, None)
    assert "100% (too hot (hardware))" in reply.text

    reply = kernel.run("%%gpuprofile\npass")
    assert all(usage["withheld"] for usage in kernel.profile()["device_usage"])
    assert "withheld" in reply.text
