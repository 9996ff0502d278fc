"""GPU times and clocks, against CUDA events."""

from statistics import median

import pytest

pytestmark = pytest.mark.also_on("simulator")

SETUP = """
import torch
x = torch.ones(1024, device="cuda").sin()
side = torch.cuda.Stream()
start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
torch.cuda._sleep(1); start.record(); end.record(); torch.cuda.synchronize()
"""
# Keeps the current stream busy for about this many milliseconds.
REAL_SPIN = "def spin(ms): torch.cuda._sleep(ms * 2 * 10**6)"
SIMULATED_SPIN = (
    "import simgpu\ndef spin(ms): simgpu.set_kernel_us(ms * 1000); torch.cuda._sleep(1)"
)
SIMULATED_BENCH = """
import triton.testing
from types import SimpleNamespace as Stub
simgpu.set_kernel_us(20_000)
triton.testing.runtime = Stub(driver=Stub(active=Stub(
    get_device_interface=lambda: torch.cuda,
    get_empty_cache_for_benchmark=lambda: x,
    clear_cache=torch.Tensor.zero_,
)))
"""


@pytest.fixture
def kernel(machine):
    return machine.kernel(SETUP + (REAL_SPIN if machine.is_real else SIMULATED_SPIN))


def event_ns(kernel):
    return kernel.value("start.elapsed_time(end)") * 1e6


def test_a_lines_gpu_time(machine, kernel):
    run = machine.profile(
        kernel,
        """
        spin(100)  # Keeps the GPU busy until the rest is queued.
        start.record()
        for _ in range(4): spin(25)
        end.record()
        """,
    )
    run.check_whole()
    ratio = run.line("range(4)")["gpu_ns"] / event_ns(kernel)
    machine.measurements.append(f"a line's GPU time is {ratio:.4f}x that between CUDA events")
    assert ratio == pytest.approx(1, rel=0.01)


def test_two_streams_overlap(machine, kernel):
    run = machine.profile(
        kernel,
        """
        start.record()
        spin(400)
        with torch.cuda.stream(side):
            spin(200)
        torch.cuda.current_stream().wait_stream(side)
        end.record()
        """,
    )
    run.check_whole()
    (device,) = run.figures["devices"]
    assert device["stream_count"] == 2
    assert device["busy_ns"] == pytest.approx(event_ns(kernel), rel=0.05)
    assert device["kernel_ns"] == pytest.approx(1.5 * device["busy_ns"], rel=0.05)


def test_twenty_profiles_in_one_process(machine, kernel):
    work = "for _ in range(50):\n    x.sin()\n    x.cos().sum().item()"
    delays_ns = []
    for number in range(20):
        kernel.run("time.sleep(0.3)")  # CUPTI has lost records after idle gaps.
        run = machine.profile(kernel, work, name=f"profile-{number}")
        run.check_whole()
        assert len(run.work("sin_kernel")) == 50
        assert run.sources_of("sin_kernel") == {"x.sin()"}
        launched_ns = {
            e["correlation"]: e["start_ns"] for e in run.events if e["kind"] == "runtime"
        }
        delays_ns.append(min(e["start_ns"] - launched_ns[e["correlation"]] for e in run.work()))
    machine.measurements.append(
        f"the quickest kernel of each profile began {min(delays_ns) / 1e3:.1f} to "
        f"{max(delays_ns) / 1e3:.1f} µs after its launch"
    )
    assert all(-20_000 <= delay_ns <= 50_000 for delay_ns in delays_ns), delays_ns


def test_the_rate_of_a_large_product(machine, kernel):
    kernel.run("a = torch.ones(4096, 4096, dtype=torch.bfloat16, device='cuda'); a @ a;")
    run = machine.profile(
        kernel,
        """
        spin(50)
        start.record()
        for _ in range(20): a @ a
        end.record()
        """,
        "--shapes",
    )
    line, timed = run.line("range(20)"), 20 * 2 * 4096**3 * 1e9 / event_ns(kernel)
    machine.measurements.append(
        f"bf16 products: {timed / 1e12:.0f} TFLOP/s, share of the peak {line['peak_share']}"
    )
    assert line["flops_per_second"] == pytest.approx(timed, rel=0.03)
    assert not machine.is_real or (line["peak_share"] or 0) <= 1


def test_gputimeit_against_the_trace_on_a_tiny_kernel(machine, kernel):
    kernel.run("%%gputimeit t --warm-cache\nx.sin()")
    (row,) = kernel.value("t.to_dict()['candidates']")
    run = machine.profile(kernel, "for _ in range(50): x.sin(); torch.cuda.synchronize()")
    traced_ns = median(each["end_ns"] - each["start_ns"] for each in run.work("sin_kernel"))
    machine.measurements.append(
        f"a tiny kernel: {row['gpu_ns']} ns by %%gputimeit, {traced_ns:.0f} ns in a trace, "
        f"and {row['wall_ns']} ns of wall time"
    )
    assert row["kernels"] == 1
    assert row["gpu_ns"] == pytest.approx(traced_ns, rel=0.25)


def test_gputimeit_against_do_bench_on_a_large_product(machine, kernel):
    kernel.run("a = torch.ones(8192, 8192, dtype=torch.float16, device='cuda')")
    if not machine.is_real:  # Its products take a fixed time, and it runs none of Triton's driver.
        kernel.run(SIMULATED_BENCH)
    kernel.run("%%gputimeit t\na @ a")
    (row,) = kernel.value("t.to_dict()['candidates']")
    kernel.run("from triton.testing import do_bench")
    peer_ns = 1e6 * kernel.value("do_bench(lambda: a @ a, 200, 500, return_mode='median')")
    machine.measurements.append(
        f"a large product: {row['gpu_ns'] / peer_ns:.3f}x do_bench's {peer_ns / 1e6:.2f} ms"
    )
    assert row["paced_by"] == "GPU"
    assert row["gpu_ns"] == pytest.approx(peer_ns, rel=0.1)


def test_what_a_trace_costs_the_steps_after_it(machine, kernel):
    """CUPTI stays attached, so only a process that has never traced can give the baseline."""
    steps = 20_000 if machine.is_real else 200
    loop = f"for _ in range({steps}):\n    for _ in range(50): x.sin_()\n    nbprof.step()"

    def last_step_ns(options):
        kernel.run(f"%%gpuprofile --quiet {options}\n{loop}")
        return kernel.value("nbprof.last().run.last_step_ns")

    before_ns, after_ns = last_step_ns("--watch-only"), last_step_ns("--steps 5")
    machine.measurements.append(
        f"launch-bound steps take {after_ns / before_ns:.2f}x after a trace"
    )
    assert not machine.is_real or after_ns < 1.5 * before_ns
