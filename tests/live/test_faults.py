"""A fault of nbprof's own is one warning of the profile, and takes only its own part."""

import pytest

from tests.support.kernel import by_name, notes_of

SETUP = """
import contextlib, logging, types
from unittest import mock
def fail(*arguments, **settings):
    raise ValueError("planted")
patches = contextlib.ExitStack()
model = nn.Linear(8, 8)
source = "def spin():\\n  for _ in range(100_000): x.t()"
exec(compile(source, "/site-packages/a.py", "exec"))
"""


@pytest.fixture
def kernel(kernel, faults):
    """Each test must cause a fault, whose traceback is logged."""
    kernel.run(SETUP)
    yield kernel
    kernel.run("patches.close()")
    assert "Traceback" in faults.take()


def report_of(kernel):
    return " ".join(kernel.value("str(nbprof.last())").split())


def plant(kernel, function):
    kernel.run(f"patches.enter_context(mock.patch('nbprof.capture.{function}', fail));")


@pytest.mark.parametrize(
    ("function", "task"),
    [
        ("controller.Controller._tick", "make its periodic checks"),
        (
            "process.other_threads.OtherThreads.sample",
            "see how busy the other threads were",
        ),
    ],
)
def test_the_limit_holds_after_a_fault_in_the_watchdog(kernel, function, task):
    plant(kernel, function)
    kernel.run("%%gpuprofile --limit 10\nspin()")
    assert report_of(kernel).count(f"! nbprof failed to {task} (ValueError: planted).") == 1
    assert 0 < by_name(kernel.profile()["operators"])["aten::t"]["count"] < 50_000


def test_a_cell_that_waits_is_woken_after_a_fault_in_the_watchdog(kernel):
    plant(kernel, "controller.Controller._tick")
    kernel.run(
        """
        enable, source = torch.autograd.profiler._enable_profiler, '''
        def work():
            for _ in range(2000): x.t()
            deadline = time.monotonic() + 60
            while torch.autograd.profiler._enable_profiler is not enable:  # nbprof patches it.
                assert time.monotonic() < deadline
                time.sleep(0.01)
        '''
        exec(compile(source, "/site-packages/a.py", "exec"))
        from concurrent.futures import ThreadPoolExecutor
        """
    )
    kernel.run("%%gpuprofile --threads --limit 2\nThreadPoolExecutor(1).submit(work).result()")
    assert kernel.profile()["truncated"]


@pytest.mark.parametrize(
    ("function", "task"),
    [
        ("backends.pytorch.module_names.ModuleNames._name_tree", "name a module"),
        ("backends.pytorch.known_storages.instances_of", "tell weights, gradients and optimizer"),
        ("backends.pytorch.backend.read_segments", "record what the allocator holds"),
        ("backends.pytorch.workers.WorkerLogs.workers", "read what the DataLoader's workers did"),
        ("backends.pytorch.workers.WorkerLogs.close", "stop watching the framework"),
        ("backends.pytorch.training.TrainingWatch.before_top_module", "follow every line and call"),
        ("assemble.build_line_log", "build the table of lines"),
        ("assemble.overhead_of", "estimate its overhead"),
        ("recorder.with_rank", "find this process's rank"),
        ("recorder.DeviceWatch", "read the state of the GPUs"),
    ],
)
def test_a_fault_leaves_the_operators(kernel, function, task):
    plant(kernel, function)
    kernel.run("%%gpuprofile --memory\nmodel(x); model(x);")
    report = report_of(kernel)
    assert report.count("! nbprof failed") == report.count(f" to {task}") == 1
    assert by_name(kernel.profile()["operators"])["aten::addmm"]["count"] == 2


@pytest.mark.parametrize(
    ("function", "task"),
    [
        ("backends.pytorch.session._export", "stop the trace"),
        ("lines.clock_map.on_our_clock", "read the framework's trace"),
    ],
)
def test_a_fault_that_costs_the_trace_leaves_the_lines(kernel, function, task):
    plant(kernel, function)
    kernel.run("%%gpuprofile\nmodel(x);")
    assert f"! nbprof failed to {task} (ValueError: planted)." in report_of(kernel)
    assert "model(x);" in [row["source"] for row in kernel.profile()["lines"]]


def test_a_fault_in_the_estimate_of_size_ends_the_trace(kernel):
    plant(kernel, "backends.budget.Budget.is_spent")
    kernel.run("%%gpuprofile\nspin()")
    profile = kernel.profile()
    assert profile["truncated"]
    assert "nbprof failed to decide when to end the trace" in notes_of(profile)


def test_a_compile_that_cannot_be_read_is_a_warning_and_the_log_goes_on(kernel):
    reply = kernel.run(
        """
        %%gpuprofile
        logger = logging.getLogger("torch._utils_internal")
        logger.info("%s", types.SimpleNamespace(start_time="not a time"))
        logger.warning("still heard")
        """
    )
    assert reply.stderr.count("\n") == 1
    assert "still heard" in reply.stderr
    assert "! nbprof failed to record a compile (TypeError" in report_of(kernel)


def test_a_fault_outside_any_recording_is_printed(kernel):
    with_fault = "with mock.patch('nbprof.gpu.history.History._update', fail): nbprof.state()"
    assert "nbprof failed to check which code set up CUDA" in kernel.run(with_fault).stderr
