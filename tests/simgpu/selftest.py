"""Check the stand-ins through their real clients: python selftest.py BUILD_FOLDER [NAME...]

Each check runs on a machine of its own, in a fork of a process that has not initialised CUDA.
Groups whose client is not installed are skipped. The `torch_` checks also record what PyTorch's
profiler does.
"""

import ctypes
import importlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import uuid
import warnings
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path

NOT_INITIALIZED, NO_DEVICE, INVALID_DEVICE, INVALID_CONTEXT = 3, 100, 101, 201
HERE = Path(__file__).resolve().parent
MIB = 1 << 20
simgpu = pynvml = bindings = torch = None  # set by load()


def in_fork(function):
    sys.stdout.flush()
    pid = os.fork()
    if pid:
        return os.waitpid(pid, 0)[1] == 0
    signal.alarm(120)
    try:
        simgpu.new_machine()
        function()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


@contextmanager
def raises(kind):
    try:
        yield
    except kind:
        return
    raise AssertionError(f"no {kind.__name__}")


def called(pid=None):
    return [call.name for call in simgpu.calls() if call.pid == (pid or os.getpid())]


def driver():
    return ctypes.CDLL("libcuda.so.1")


def context_state(device):
    flags, active = c_uint(), c_int()
    return driver().cuDevicePrimaryCtxGetState(device, byref(flags), byref(active)), active.value


def uuids_in_cuda():
    count, raw, found = c_int(), ctypes.create_string_buffer(16), []
    assert driver().cuInit(0) == 0
    assert driver().cuDeviceGetCount(byref(count)) == 0
    for device in range(count.value):
        assert driver().cuDeviceGetUuid(raw, device) == 0
        found.append(f"GPU-{uuid.UUID(bytes=raw.raw)}")
    return found


def handles():
    pynvml.nvmlInit()
    return [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]


def uuids_in_nvml():
    return [pynvml.nvmlDeviceGetUUID(handle) for handle in handles()]


def run_command():
    return [HERE / "run", sys.argv[2]]


# ---- Driver ----


def driver_is_silent_before_init():
    assert context_state(0)[0] == NOT_INITIALIZED
    assert driver().cuCtxGetCurrent(byref(c_void_p())) == NOT_INITIALIZED
    assert driver().cuDriverGetVersion(byref(c_int())) == 0
    assert called() == ["cuDevicePrimaryCtxGetState", "cuCtxGetCurrent", "cuDriverGetVersion"]
    assert not simgpu.initialized()


def driver_context_life_cycle():
    cuda, context, current = driver(), c_void_p(), c_void_p()
    assert cuda.cuInit(0) == 0
    assert context_state(1) == (0, 0)
    assert context_state(2)[0] == INVALID_DEVICE
    assert cuda.cuDevicePrimaryCtxRelease(1) == INVALID_CONTEXT
    assert cuda.cuDevicePrimaryCtxRetain(byref(context), 1) == 0
    assert context_state(1) == (0, 1)
    assert simgpu.contexts() == [1]
    assert cuda.cuCtxSynchronize() == INVALID_CONTEXT
    assert cuda.cuCtxPushCurrent(context) == 0
    other = threading.Thread(target=cuda.cuCtxGetCurrent, args=[byref(current)])
    other.start()
    other.join()
    assert current.value is None
    start = time.monotonic()
    simgpu.launch("k", 30_000, device=1)
    assert cuda.cuCtxSynchronize() == 0
    assert time.monotonic() - start > 0.029
    assert cuda.cuCtxPopCurrent(byref(current)) == 0
    assert current.value == context.value
    assert cuda.cuCtxPopCurrent(None) == INVALID_CONTEXT
    assert cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
    assert cuda.cuDevicePrimaryCtxRelease(0) == 0
    assert simgpu.contexts() == [1]
    assert called().count("context_created") == 2
    assert called().count("context_destroyed") == 1


def driver_is_unusable_in_a_fork():
    def child():
        assert context_state(0)[0] == driver().cuInit(0) == NOT_INITIALIZED

    assert driver().cuInit(0) == 0
    assert in_fork(child)


def driver_reads_visible_devices_once():
    def init_with(value, result, count):
        def child():
            os.environ["CUDA_VISIBLE_DEVICES"] = value
            assert driver().cuInit(0) == result
            os.environ["CUDA_VISIBLE_DEVICES"] = "0,1"
            assert result or len(uuids_in_cuda()) == count

        return in_fork(child)

    assert init_with("1", 0, 1)
    assert init_with("1,7,0", 0, 1)
    assert init_with("1,0", 0, 2)
    assert init_with("", NO_DEVICE, 0)
    assert init_with("-1", NO_DEVICE, 0)


def driver_rejects_bad_settings():
    for name in ("SIMGPU_FAULTS", "SIMGPU_COUNT", "SIMGPU_MACHINE"):
        command = [sys.executable, "-c", "import simgpu"]
        done = subprocess.run(command, env={**os.environ, name: "junk"}, capture_output=True)
        assert done.returncode == 2
        assert b"simgpu: invalid" in done.stderr
    with raises(ValueError):
        simgpu.set_faults("gpu_lost=x")


def driver_remembers_issued_work():
    def child():
        assert simgpu.issued() == []

    simgpu.launch("first", 1.5, stream=20, device=1)
    simgpu.memcpy(8, "DtoH", dur_us=2)
    simgpu.launch_graph([("second", 3), ("third", 4)])
    simgpu.synchronize()
    with raises(ValueError):
        simgpu.launch("refused", 1, api="graph")
    assert simgpu.issued() == [
        ("first", 1, 20, 1500),
        ("Memcpy DtoH", 0, 7, 2000),
        ("second", 0, 7, 3000),
        ("third", 0, 7, 4000),
    ]
    assert in_fork(child)


def bindings_reach_the_driver():
    cuda = bindings
    assert cuda.cuDevicePrimaryCtxGetState(0)[0] == NOT_INITIALIZED
    assert not simgpu.initialized()
    simgpu.launch("k", 1, device=1)
    assert [cuda.cuDevicePrimaryCtxGetState(d)[2] for d in (0, 1)] == [0, 1]
    assert cuda.cuCtxPushCurrent(cuda.cuDevicePrimaryCtxRetain(1)[1])[0] == 0
    assert cuda.cuCtxSynchronize()[0] == 0
    assert int(cuda.cuCtxGetDevice()[1]) == 1


# ---- NVML ----


def nvml_follows_the_timeline():
    idle, busy = handles()
    assert pynvml.nvmlDeviceGetName(busy) == "Simulated GPU"
    assert pynvml.nvmlDeviceGetComputeRunningProcesses(busy) == []
    assert not simgpu.initialized()
    simgpu.launch("k", 60e6, device=1)
    time.sleep(0.25)
    assert [pynvml.nvmlDeviceGetUtilizationRates(h).gpu for h in (idle, busy)] == [0, 100]
    for query in (
        pynvml.nvmlDeviceGetPowerUsage,
        pynvml.nvmlDeviceGetTotalEnergyConsumption,
        lambda h: pynvml.nvmlDeviceGetTemperature(h, pynvml.NVML_TEMPERATURE_GPU),
        lambda h: pynvml.nvmlDeviceGetTemperatureV(h, pynvml.NVML_TEMPERATURE_GPU),
        lambda h: pynvml.nvmlDeviceGetClockInfo(h, pynvml.NVML_CLOCK_SM),
    ):
        assert query(idle) < query(busy)
    v1, v2 = (pynvml.nvmlDeviceGetMemoryInfo(busy, version=v) for v in (None, pynvml.nvmlMemory_v2))
    assert v1.used == v2.used + v2.reserved
    assert v2.used == 300 << 20
    assert [p.pid for p in pynvml.nvmlDeviceGetComputeRunningProcesses(busy)] == [os.getpid()]
    simgpu.set_faults("throttle=0x20")
    assert [pynvml.nvmlDeviceGetCurrentClocksEventReasons(h) for h in (idle, busy)] == [1, 0x20]


def nvml_order_can_differ():
    simgpu.set_faults("reverse_order")
    assert uuids_in_cuda() == uuids_in_nvml()[::-1]
    bus = ctypes.create_string_buffer(16)
    assert driver().cuDeviceGetPCIBusId(bus, 16, 0) == 0
    assert pynvml.nvmlDeviceGetIndex(pynvml.nvmlDeviceGetHandleByPciBusId(bus.value)) == 1


def nvml_ignores_visible_devices():
    everything = uuids_in_nvml()
    os.environ["CUDA_VISIBLE_DEVICES"] = everything[1][:12]
    assert uuids_in_cuda() == everything[1:]
    assert uuids_in_nvml() == everything


def nvml_faults():
    simgpu.set_faults("driver_mismatch")
    with raises(pynvml.NVMLError_LibRmVersionMismatch):
        pynvml.nvmlInit()
    simgpu.set_faults("no_power", "pid_namespace", "no_process_memory")
    first, second = handles()
    with raises(pynvml.NVMLError_NotSupported):
        pynvml.nvmlDeviceGetPowerUsage(first)
    simgpu.launch("k", 1)
    (process,) = pynvml.nvmlDeviceGetComputeRunningProcesses(first)
    assert process.pid != os.getpid()
    assert process.usedGpuMemory is None
    simgpu.set_faults("gpu_lost=1", "other_process=0")
    assert len(pynvml.nvmlDeviceGetComputeRunningProcesses(first)) == 2
    with raises(pynvml.NVMLError_GpuIsLost):
        pynvml.nvmlDeviceGetMemoryInfo(second)


# ---- Several processes ----

BUSY = "import simgpu; simgpu.launch('k', 60e6)"
QUERY = """
import pynvml
pynvml.nvmlInit()
gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
print([p.pid for p in pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)])
"""


@contextmanager
def python(code, wrapper=(), **settings):
    """Run the code in a new interpreter, which then waits until it is killed."""
    command = [*wrapper, sys.executable, "-c", f"{code}\nprint(flush=True)\ninput()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env={**os.environ, **settings}, text=True, **pipes) as child:
        try:
            yield child
        finally:
            child.kill()


def first_line(code, wrapper=(), **settings):
    with python(code, wrapper, **settings) as child:
        return child.stdout.readline().strip()


def usage(handle):
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
    used = pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2).used
    percent = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
    return {p.pid for p in processes}, used // MIB, percent


def watts(handle, seconds):
    start, before = time.monotonic(), pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)
    time.sleep(seconds)
    used = pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) - before
    return used / 1000 / (time.monotonic() - start)


def nvml_sees_other_processes_until_they_die():
    gpu = handles()[0]
    with python(BUSY) as first, python(BUSY) as second:
        assert first.stdout.readline()
        assert second.stdout.readline()
        assert 225 < watts(gpu, 0.3) < 251  # overlapping kernels count once
        assert usage(gpu) == ({first.pid, second.pid}, 600, 100)
        assert pynvml.nvmlDeviceGetPowerUsage(gpu) == 250_000
        energy = pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu)
        first.kill()
        os.waitid(os.P_PID, first.pid, os.WEXITED | os.WNOWAIT)  # a zombie holds nothing
        assert usage(gpu) == ({second.pid}, 300, 100)
    assert pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) >= energy
    assert 25 < watts(gpu, 0.3) < 31
    assert usage(gpu) == (set(), 0, 0)
    assert not simgpu.initialized()


def nvml_counts_the_energy_of_unwatched_work():
    gpu = handles()[0]
    start, before = time.monotonic(), pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu)
    first_line("import simgpu; simgpu.launch('k', 300_000); simgpu.synchronize()")
    used = pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) - before
    assert 63 < used / 1000 - 30 * (time.monotonic() - start) < 67  # 220 W above idle for 0.3 s


def nvml_forgets_a_context_at_exec():
    replace = "import os; os.execlp('sh', 'sh', '-c', 'echo; read line')"
    with python(f"{BUSY}; {replace}") as child:
        assert child.stdout.readline()
        assert usage(handles()[0])[:2] == (set(), 0)


def nvml_follows_a_very_long_queue():
    simgpu.launch_graph([("k", 500)] * 200_000)
    time.sleep(0.25)
    assert usage(handles()[0])[2] == 100


def nvml_reuses_the_slots_of_dead_processes():
    for _ in range(150):
        if not (pid := os.fork()):
            os._exit(driver().cuInit(0) or driver().cuDevicePrimaryCtxRetain(byref(c_void_p()), 0))
        assert os.waitpid(pid, 0)[1] == 0


def nvml_machines_can_be_separate():
    simgpu.launch("k", 1)
    assert first_line(QUERY) == str([os.getpid()])
    assert first_line(QUERY, SIMGPU_MACHINE="new") == first_line(QUERY, run_command()) == "[]"
    assert first_line(QUERY, SIMGPU_FAULTS="no_power") == "[]"
    assert first_line(QUERY, SIMGPU_MACHINE=f"{os.getpid()}:0:simgpu-gone") == "[]"
    with raises(RuntimeError):
        simgpu.new_machine()


def nvml_run_joins_siblings_and_leaves_no_files():
    script = '"$0" -c "$1" | { read pid; "$0" -c "$2"; kill "$pid"; echo "[$pid]"; }'
    worker = f"{BUSY}; import os, time; print(os.getpid(), flush=True); time.sleep(60)"
    run, build = run_command()
    for shell, options in (("bash", []), ("sh", ["--driver-only"])):
        with tempfile.TemporaryDirectory() as folder:
            command = [run, *options, build, shell, "-c", script, sys.executable, worker, QUERY]
            environment = {**os.environ, "LD_PRELOAD": "", "TMPDIR": folder}
            done = subprocess.run(command, env=environment, cwd=folder, capture_output=True)
            seen, expected = done.stdout.split()
            assert seen == expected
            assert not os.listdir(folder)


def nvml_hang_blocks_only_device_queries():
    simgpu.set_faults("nvml_hang")
    with python(QUERY) as sampler:
        while "nvmlDeviceGetHandleByIndex_v2" not in called(sampler.pid):
            time.sleep(0.01)
        time.sleep(0.2)
        simgpu.launch("k", 1)
        simgpu.synchronize()
        simgpu.set_faults()
        assert sampler.stdout.readline().strip() == str([os.getpid()])


def nvml_crash_kills_only_the_caller():
    simgpu.launch("k", 1)
    simgpu.set_faults("nvml_crash")
    with python(QUERY) as sampler:
        assert sampler.wait() == -signal.SIGSEGV
    simgpu.synchronize()
    simgpu.set_faults()
    assert usage(handles()[0])[0] == {os.getpid()}


# ---- setup, with a Python that only notes what it is asked to do ----

FAKE_PYTHON = """#!/bin/sh
case $1:$2 in
-m:venv) echo venv; mkdir -p "$3/bin"; cp "$0" "$3/bin/python"; cp "$0" "$3/bin/pip" ;;
-m:pip) echo pip ;;
*) echo build; mkdir -p "$2" ;;
esac
"""


def setup_repeats_only_what_changed():
    def steps():
        command = [copy / "setup", Path(folder, "new folder")]
        done = subprocess.run(command, env={**os.environ, "PYTHON": fake}, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().split()

    with tempfile.TemporaryDirectory() as folder:
        copy, fake = Path(folder, "simgpu"), Path(folder, "python")
        shutil.copytree(HERE, copy)
        for path in (copy, *copy.rglob("*")):
            path.chmod(0o700)
        fake.write_text(FAKE_PYTHON)
        fake.chmod(0o700)
        assert steps() == ["venv", "pip", "build"]
        assert steps() == []
        (copy / "src/sim.h").write_text("changed")
        assert steps() == ["build"]
        assert steps() == []


# ---- PyTorch ----


def profiler(*names):
    activities = [getattr(torch.profiler.ProfilerActivity, n) for n in names or ("CPU", "CUDA")]
    return torch.profiler.profile(activities=activities)


def kernels(profile):
    events = profile.profiler.kineto_results.events()
    return [e for e in events if e.device_type().name == "CUDA" and not e.is_user_annotation()]


def exported(profile):
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profile.export_chrome_trace(file.name)
        events = json.loads(Path(file.name).read_text())["traceEvents"]
    return lambda category: [e for e in events if e.get("cat") == category]


def traced_kernels(count=1):
    with profiler() as profile:
        for _ in range(count):
            simgpu.launch("k", 10)
    return len(kernels(profile))


def stop_without_new_contexts(profile):
    """Stop, waiting only for devices in use. `use_device` is what makes stop() synchronize."""
    cuda = driver()
    for device in range(torch.cuda.device_count()):
        if context_state(device) == (0, 1):
            context = c_void_p()
            assert cuda.cuDevicePrimaryCtxRetain(byref(context), device) == 0
            assert cuda.cuCtxPushCurrent(context) == cuda.cuCtxSynchronize() == 0
            assert cuda.cuCtxPopCurrent(None) == cuda.cuDevicePrimaryCtxRelease(device) == 0
    use_device, profile.profiler.use_device = profile.profiler.use_device, None
    try:
        profile.stop()
    finally:
        profile.profiler.use_device = use_device


def torch_import_and_device_count_do_not_initialise():
    assert torch.cuda.device_count() == 2
    assert not simgpu.initialized()
    torch.profiler.supported_activities()
    assert simgpu.initialized()
    assert simgpu.contexts() == []


def torch_links_queued_work_to_its_scope():
    with profiler() as profile, torch.profiler.record_function("scope"):
        simgpu.launch("_Z5firstPf", 500_000)
        simgpu.launch("second", 250)
        simgpu.launch("beside", 100, stream=20)
        simgpu.memcpy(1 << 20, "DtoH")
    events = exported(profile)
    first, second, beside = sorted(events("kernel"), key=lambda e: e["args"]["correlation"])
    assert first["name"] == "first(float*)"
    assert abs(first["dur"] - 500_000) < 500
    assert beside["ts"] < first["ts"] + first["dur"] <= second["ts"]
    assert beside["tid"] == 20
    (copy,), (scope,) = events("gpu_memcpy"), events("user_annotation")
    assert copy["name"] == "Memcpy DtoH (Device -> Pageable)"
    assert copy["args"]["bytes"] == 1 << 20
    launches = {e["args"]["correlation"]: e for e in events("cuda_runtime")}
    for work in (first, second, beside, copy):
        launch = launches[work["args"]["correlation"]]
        assert scope["ts"] < launch["ts"] < min(work["ts"], scope["ts"] + scope["dur"])
        assert launch["tid"] == scope["tid"]
    assert {e["name"] for e in events("gpu_user_annotation")} == {"scope"}
    assert len(kernels(profile)) == 4


def torch_trains_on_cuda_tensors():
    nn = torch.nn
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 8)).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    with profiler() as profile:
        model(torch.randn(32, 64).cuda()).sum().backward()
        optimizer.step()
    events = exported(profile)
    operators = {e["args"]["External id"]: e for e in events("cpu_op")}
    launchers = [operators[e["args"]["External id"]] for e in events("kernel")]
    assert {"aten::addmm", "aten::mm", "aten::sum"} <= {e["name"] for e in launchers}
    assert len({e["tid"] for e in launchers}) == 2  # backward runs on its own thread
    assert any("at::native::" in e["name"] for e in events("kernel"))
    assert torch.arange(3).cuda().cpu().tolist() == [0, 1, 2]


def torch_traces_driver_and_graph_launches():
    with profiler() as profile:
        simgpu.launch("triton_add", 10, api="driver")
        simgpu.launch_graph([("first", 10), ("second", 20)])
    events = exported(profile)
    calls = {e["args"]["correlation"]: e for e in events("cuda_runtime") + events("cuda_driver")}
    triton, first, second = sorted(events("kernel"), key=lambda e: e["ts"])
    launch = calls[triton["args"]["correlation"]]
    assert (launch["cat"], launch["name"]) == ("cuda_driver", "cuLaunchKernelEx")
    assert first["args"]["correlation"] == second["args"]["correlation"]
    assert calls[first["args"]["correlation"]]["name"] == "cudaGraphLaunch"
    assert first["args"]["graph id"] == second["args"]["graph id"] != triton["args"]["graph id"]


def torch_trains_a_transformer_and_traces_what_was_issued():
    model = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    before = len(simgpu.issued())
    with profiler() as profile:
        for step, half in enumerate((False, True)):
            simgpu.set_kernel_us(50 + step)
            with torch.autocast("cuda", torch.bfloat16, enabled=half):
                logits = model(torch.randn(4, 16, 64).cuda()).mean(1)
                loss = torch.nn.functional.cross_entropy(logits, torch.arange(4).cuda())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            assert isinstance(loss.item(), float)
    events = exported(profile)
    traced = events("kernel") + events("gpu_memcpy") + events("gpu_memset")
    traced.sort(key=lambda e: e["ts"])
    issued = simgpu.issued()[before:]
    assert len(traced) == len(issued) > 100
    assert all(
        abs(e["dur"] * 1000 - work.duration_ns) < 100
        for e, work in zip(traced, issued, strict=True)
    )
    assert {w.duration_ns for w in issued if not w.name.startswith("Mem")} == {50_000, 51_000}


def torch_loads_pinned_batches_without_blocking():
    simgpu.launch("slow", 60e6)
    batches = torch.utils.data.DataLoader(range(8), batch_size=4, pin_memory=True, num_workers=2)
    copies = [batch.cuda(non_blocking=True).to("cpu", non_blocking=True) for batch in batches]
    assert not torch.cuda.current_stream().query()
    assert all(copy.is_pinned() for copy in copies)
    assert torch.cat(copies).tolist() == [*range(8)]


def torch_times_with_events():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    tensor = torch.ones(1, device="cuda")
    simgpu.launch("ahead", 300_000)
    simgpu.set_kernel_us(30_000)
    start.record()
    tensor.add_(1)
    end.record()
    assert not end.query()
    end.synchronize()
    assert 30 <= start.elapsed_time(end) < 30.1


def torch_runs_out_of_shared_memory():
    def allocate():
        return torch.empty(10240 * MIB, dtype=torch.uint8, device="cuda")

    hog = "import ctypes as c; c.CDLL(None).cudaMalloc(c.byref(c.c_void_p()), c.c_size_t(10 << 30))"
    with python(hog) as other, raises(torch.cuda.OutOfMemoryError):
        other.stdout.readline()
        allocate()
    tensor = allocate()
    with raises(torch.cuda.OutOfMemoryError):
        allocate()
    del tensor
    available = torch.cuda.mem_get_info()[0]
    torch.cuda.empty_cache()
    assert torch.cuda.mem_get_info()[0] == available + 10240 * MIB


def torch_records_allocations():
    torch.cuda.memory._record_memory_history()
    with torch.profiler.profile(profile_memory=True) as profile:
        torch.ones(MIB, device="cuda")
    events = [e["args"] for e in exported(profile)("cpu_instant_event") if e["name"] == "[memory]"]
    assert [e["Bytes"] for e in events if e["Device Type"] == 1] == [4 * MIB, -4 * MIB]
    trace = torch.cuda.memory._snapshot()["device_traces"][0]
    (allocation,) = (e for e in trace if e["action"] == "alloc")
    assert "torch_records_allocations" in [frame["name"] for frame in allocation["frames"]]


def torch_traces_launches_from_threads():
    def work():
        for _ in range(1000):
            simgpu.launch("k", 10)

    threads = [threading.Thread(target=work) for _ in range(3)]
    with profiler() as profile:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert len(kernels(profile)) == len(simgpu.issued()) == 3000


def torch_traces_many_buffers_and_profiles():
    assert [traced_kernels(n) for n in (20_000, 2, 3)] == [20_000, 2, 3]


def torch_start_initialises_even_for_cpu_only():
    with profiler("CPU"):
        assert "cuInit" in called()
    assert simgpu.contexts() == []

    def child():
        with raises(RuntimeError):
            torch.ones(1, device="cuda")

    assert in_fork(child)


def torch_first_profile_cpu_only_disables_gpu_tracing():
    with profiler("CPU"):
        pass
    assert traced_kernels() == 0
    assert "cuptiActivityEnable" not in called()


def torch_later_profile_cpu_only_is_harmless():
    assert traced_kernels() == 1
    with profiler("CPU"):
        pass
    assert traced_kernels() == 1


def torch_stop_creates_a_context_with_no_gpu_work():
    with profiler():
        assert simgpu.contexts() == []
    assert simgpu.contexts() == [0]


def torch_stop_creates_a_context_on_0_and_ignores_1():
    with profiler() as profile:
        torch.ones(1, device="cuda:1")
        simgpu.launch("unfinished", 60e6, device=1)
        assert simgpu.contexts() == [1]
    assert simgpu.contexts() == [0, 1]
    assert "unfinished" not in [e.name() for e in kernels(profile)]


def torch_stop_fails_if_device_0_is_taken():
    simgpu.set_faults("exclusive=0")
    with raises(RuntimeError), profiler():
        torch.ones(1, device="cuda:1")
    assert torch.autograd._profiler_enabled()


def torch_stop_can_be_made_harmless():
    for device, expected in ((None, []), (1, [1])):
        profile = profiler()
        profile.start()
        if device:
            torch.ones(1, device=device)
            simgpu.launch("slow", 200_000, device=device)
        stop_without_new_contexts(profile)
        assert simgpu.contexts() == expected
    assert "slow" in [e.name() for e in kernels(profile)]


def torch_cupti_refusal_is_silent_and_permanent():
    def refused(fault):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        simgpu.set_faults(fault)
        assert traced_kernels() == 0
        simgpu.set_faults()
        assert traced_kernels() == 0

    assert in_fork(lambda: refused("cupti_busy"))
    assert in_fork(lambda: refused("cupti_privileges"))


def torch_does_not_ask_about_dropped_records():
    simgpu.set_faults("cupti_drop=2")
    assert traced_kernels(6) == 3
    assert "cuptiActivityGetNumDroppedRecords" not in called()
    dropped = c_size_t()
    assert ctypes.CDLL(None).cuptiActivityGetNumDroppedRecords(None, 0, byref(dropped)) == 0
    assert dropped.value == 3


def torch_keeps_cupti_after_stop():
    traced_kernels()
    assert {"cuptiSubscribe", "cuptiActivityRegisterTimestampCallback"} <= set(called())
    assert not {"cuptiUnsubscribe", "cuptiFinalize"} & set(called())


GROUPS = {  # check prefix: (global name, module it stands for, preloaded library it needs)
    "driver": ("simgpu", "simgpu", ""),
    "setup": ("simgpu", "simgpu", ""),
    "nvml": ("pynvml", "pynvml", ""),
    "bindings": ("bindings", "cuda.bindings.driver", ""),
    "torch": ("torch", "torch", "libsimblas"),
}


def load(name, module, library):
    if library not in os.environ.get("LD_PRELOAD", ""):
        return f"{library} was not built"
    try:
        globals()[name] = importlib.import_module(module)
    except ModuleNotFoundError:
        return f"{module} is not installed"
    if module == "torch":
        importlib.import_module("torch._inductor.config")  # slow; every profiler start needs it
    return None


def run_checks(wanted):
    warnings.simplefilter("ignore")
    results = []
    for group, needs in GROUPS.items():
        if reason := load(*needs):
            print(f"skip {group}: {reason}")
            continue
        for name, check in list(globals().items()):
            if name.startswith(group + "_") and (not wanted or name.startswith(wanted)):
                results.append(in_fork(check))
                print("ok  " if results[-1] else "FAIL", name)
    print(f"{sum(results)} of {len(results)} passed")
    return 0 if results and all(results) else 1


def main():
    if len(sys.argv) < 2:
        return __doc__
    if sys.argv[1] == "--inside":
        return run_checks(tuple(sys.argv[3:]))
    settings = ("SIMGPU_", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(settings)}
    with tempfile.NamedTemporaryFile() as log:
        environment.update(SIMGPU_LOG=log.name, PYTHONDONTWRITEBYTECODE="1")
        environment.update(KINETO_LOG_LEVEL="6", TORCH_CPP_LOG_LEVEL="ERROR")
        build = Path(sys.argv[1]).resolve()
        command = [HERE / "run", build, sys.executable, __file__, "--inside", build, *sys.argv[2:]]
        return subprocess.run(command, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
