import pytest

from tests.gpu.conftest import gpu_count
from tests.support.kernel import by_name, lines_of
from tests.support.memory import HOLDERS, LEAK, MIB, plant_holders

pytestmark = pytest.mark.gpu


@pytest.fixture
def kernel(gpu_kernel):
    kernel = gpu_kernel()
    kernel.run(f"import torch\ndevice = 'cuda:{gpu_count() - 1}'")
    return kernel


def test_holders_agree_with_the_allocator_before_and_after_release(kernel):
    output = plant_holders(kernel)
    memory = kernel.value("nbprof.memory().to_dict()")
    found = {name: (row["kind"], row["bytes"]) for name, row in by_name(memory["holders"]).items()}
    assert found == {**HOLDERS, output: ("output", 4 * MIB)}
    (account,) = memory["devices"]
    allocated = kernel.value("torch.cuda.memory_allocated(device)")
    assert account["named_bytes"] == 21 * MIB == allocated - account["unnamed_bytes"]

    kernel.run("%gpumemory --release")
    assert kernel.value("torch.cuda.memory_allocated(device)") == allocated - 9 * MIB
    assert kernel.value("driver_state()") == [gpu_count() - 1]


def test_the_peak_is_never_reset_and_older_memory_is_called_that(kernel):
    kernel.run("torch.empty(64 << 18, device=device)\nolder = torch.empty(2 << 18, device=device)")
    work = "torch.empty(4 << 18, device=device);"
    kernel.run(f"%%gpuprofile\n{work}")
    (row,) = kernel.profile()["memory"]
    assert (row["peak_allocated_bytes"], row["allocated_after_bytes"]) == (None, 2 * MIB)

    reply = kernel.run(f"%%gpuprofile --memory\n{work}")
    profile = kernel.profile()
    row = profile["memory"][0]
    assert (row["peak_allocated_bytes"], row["from_before_trace_bytes"]) == (6 * MIB, 2 * MIB)
    assert lines_of(profile, reply.cell)[2]["live_at_peak_bytes"] == 4 * MIB
    assert kernel.value("torch.cuda.max_memory_allocated(device)") == 64 * MIB


def test_a_leak_is_found_on_its_line_and_its_fixed_twin_is_clear(kernel):
    kernel.run(LEAK.format("output"))
    found = {finding["rule"]: finding for finding in kernel.profile()["findings"]}
    assert "output = " in found["memory-growth"]["source"]
    kernel.run(LEAK.format("output.sum().item()"))
    assert "memory-growth" not in [finding["rule"] for finding in kernel.profile()["findings"]]


def test_running_out_shows_the_line_the_size_and_the_holders(kernel):
    kernel.run("free = torch.cuda.mem_get_info(device)[0]")
    reply = kernel.run(
        """
        %%gpuprofile
        hog = torch.empty(int(free * 0.95), dtype=torch.uint8, device=device)
        torch.empty(1 << 40, dtype=torch.uint8, device=device)
        """,
        expect_error=True,
    )
    assert reply.error["ename"] == "OutOfMemoryError"
    assert f"Out of memory at {reply.cell} line 3" in reply.text
    assert "asking for 1.00 TiB" in reply.text
    assert "is in hog" in reply.text
    assert "memory-pressure" in [finding["rule"] for finding in kernel.profile()["findings"]]
    kernel.run("del hog\ntorch.cuda.reset_peak_memory_stats(device)")
    kernel.run("%%gpuprofile\ntorch.ones(8, device=device);")
    assert kernel.profile()["findings"] == []
