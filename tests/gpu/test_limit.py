"""CUPTI records the launches of every thread, so the limit must count them all."""

import pytest

from tests.support.kernel import notes_of

pytestmark = pytest.mark.gpu

LAUNCHES = 50_000
SETUP = f"""
import asyncio, queue, signal, threading, time, torch, simgpu
from concurrent.futures import ThreadPoolExecutor
simgpu.set_kernel_us(1)
x = torch.ones(4, device="cuda")
pool, results = ThreadPoolExecutor(1), queue.Queue()
def launch(count={LAUNCHES}):
    for _ in range(count):
        x.add_(1)
launch(1)
def start(work, *arguments):
    thread = threading.Thread(target=work, args=arguments)
    thread.start()
    return thread
def sleep_until_done():
    "One long sleep, which the thread ends with an interrupt."
    main = threading.get_ident()
    try:
        start(lambda: (launch(), signal.pthread_kill(main, signal.SIGINT)))
        time.sleep(200)
    except KeyboardInterrupt:
        pass
"""
WAITS = [
    "pool.submit(launch).result()",
    "start(lambda: results.put(launch())); results.get()",
    "sleep_until_done()",
    "await asyncio.to_thread(launch)",
    f"for _ in range({LAUNCHES // 100}): start(launch, 100).join()",
]


def test_the_limit_ends_the_trace_however_the_cell_waits_for_a_thread(gpu_kernel):
    kernel = gpu_kernel(needs_simulator=True, OMP_NUM_THREADS="1")
    kernel.run(SETUP)
    for wait in WAITS:
        kernel.run(f"%%gpuprofile --limit 20 --quiet\n{wait}")
        profile = kernel.profile()
        assert "it would soon have needed 20 MB" in notes_of(profile), wait
        assert 10_000 < sum(each["count"] for each in profile["kernels"]) < LAUNCHES, wait
        assert kernel.value("signal.getsignal(signal.SIGURG) == signal.SIG_DFL")


def test_host_tensors_of_a_buffers_size_do_not_use_up_the_limit(gpu_kernel):
    kernel = gpu_kernel(needs_simulator=True, OMP_NUM_THREADS="1")
    kernel.run(SETUP)
    kernel.run(
        """
        %%gpuprofile --limit 100 --quiet
        kept = []
        for _ in range(20):
            kept.append(torch.ones(1 << 20)); time.sleep(0.04)
        """
    )
    assert not kernel.profile()["truncated"]
