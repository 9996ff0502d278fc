"""What differs on Windows, macOS and WSL2, imitated here."""

import pytest

from tests.support.kernel import Kernel, by_name, notes_of

pytestmark = pytest.mark.long

TWO_OPERATORS = """
%%gpuprofile
for turn in range(2):
    for _ in range(1000):
        x.sin()
        x.cos()
    {between}
"""
TORCH = "import ctypes, time, torch\nx = torch.ones(8)"
NO_COUNTER = "from nbprof.capture.backends.pytorch import private\nprivate._BLOCK_COUNTER = 'no'"
NO_GLIBC = "from nbprof.capture.backends import growth\ngrowth._glibc_gauge = lambda: None"
NO_PROC = "import psutil\npsutil.PROCFS_PATH = '/absent'"


def assert_on_their_lines(kernel):
    for name, line in (("aten::sin", 4), ("aten::cos", 5)):
        lines = kernel.value(
            f"(lambda e: e[e.name == {name!r}].line.fillna(0).tolist())(nbprof.last().events)"
        )
        assert lines == [line] * 2000


@pytest.fixture(scope="module")
def clock_kernel(stepped_clock):
    with Kernel(**stepped_clock) as kernel:
        kernel.run(f"%load_ext nbprof\nimport nbprof\n{TORCH}")
        yield kernel


def test_a_coarse_system_clock(clock_kernel):
    kernel = clock_kernel
    kernel.run("fine = time.time_ns\ntime.time_ns = lambda: fine() // 15_625_000 * 15_625_000")
    kernel.run(TWO_OPERATORS.format(between="pass"))
    kernel.run("time.time_ns = fine")
    assert_on_their_lines(kernel)


@pytest.mark.parametrize("seconds", [1, -1])
def test_a_system_clock_that_is_stepped_in_mid_cell(clock_kernel, seconds):
    kernel = clock_kernel
    kernel.run("lead = time.time() - time.monotonic()")
    step = f"turn or (ctypes.CDLL(None).step_clock({seconds}), time.sleep(1.2))"
    kernel.run(TWO_OPERATORS.format(between=step))
    assert kernel.value("round(time.time() - time.monotonic() - lead)") == seconds
    assert_on_their_lines(kernel)
    assert kernel.profile()["wall_ns"] > 1.2e9


def test_a_trace_that_a_step_back_turns_inside_out_says_so(clock_kernel):
    reply = clock_kernel.run(TWO_OPERATORS.format(between="ctypes.CDLL(None).step_clock(-100)"))
    assert "when the system clock is set back" in reply.text


def test_a_pause_in_recording_is_not_blamed_on_the_clock(kernel):
    reply = kernel.run(
        """
        %%gpuprofile
        torch.autograd._enable_record_function(False); time.sleep(0.2)
        torch.autograd._enable_record_function(True)
        x.sin();
        """
    )
    assert "aten::sin" in reply.text
    assert "clock" not in reply.text


@pytest.mark.parametrize("hidden", [NO_GLIBC, NO_PROC], ids=["macOS", "bare"])
def test_the_limit_with_no_count_of_operators(new_kernel, hidden):
    hidden = f"{NO_COUNTER}\n{hidden}"
    kernel = new_kernel(OMP_NUM_THREADS="1")
    kernel.run(f"{TORCH}\n{hidden}")
    # First, while the heap has no freed room in which a trace could grow unseen.
    kernel.run("%%gpuprofile --limit 100\nwhile torch.autograd._profiler_enabled():\n    x.sin()")
    profile = kernel.profile()
    assert "would soon have needed 100 MB" in notes_of(profile)
    assert 2000 < by_name(profile["operators"])["aten::sin"]["count"] < 100_000

    kernel.run(
        """
        %%gpuprofile
        large, until, products = torch.ones(2048, 2048), time.monotonic() + 5, 0
        while time.monotonic() < until:
            kept = large @ large
            products += 1
        """
    )
    profile = kernel.profile()
    assert not profile["truncated"]
    assert by_name(profile["operators"])["aten::mm"]["count"] == kernel.value("products")


def test_nothing_that_only_posix_has_is_needed(new_kernel):
    kernel = new_kernel()
    kernel.run(
        f"""
        {TORCH.replace(chr(10), "; ")}
        import os, pandas, psutil, signal, sys
        %unload_ext nbprof
        for name in [name for name in sys.modules if name.startswith("nbprof")]:
            del sys.modules[name]
        for name in "fork register_at_fork getuid geteuid killpg setsid fchmod pread".split():
            delattr(os, name)
        for name in "SIGURG SIGHUP SIGALRM SIGUSR1 pthread_kill pthread_sigmask setitimer".split():
            delattr(signal, name)
        sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
        %load_ext nbprof
        import nbprof
        """
    )
    reply = kernel.run(TWO_OPERATORS.format(between="pass").replace("file", "file --save p.nbprof"))
    assert reply.stderr == ""
    assert kernel.run("%gpustate\n%gpumemory --cpu").stderr == ""
    assert_on_their_lines(kernel)
    assert kernel.value("nbprof.load('p.nbprof').to_dict()") == kernel.profile()
