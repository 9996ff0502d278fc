import compileall
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

import nbprof
from tests.support.fake_driver import FakeDriver, build
from tests.support.kernel import Kernel

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


pytest.register_assert_rewrite("tests.support.invariants")


def pytest_configure():
    # Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile nbprof again.
    compileall.compile_dir(Path(nbprof.__file__).parent, quiet=2)


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=40, help="how many traces to generate and check")


class FaultLog:
    """The folder in which nbprof, here and in each process that a test starts, logs its faults."""

    def __init__(self, folder):
        self.folder = folder

    def take(self):
        """Return the tracebacks and forget them. A test that causes a fault on purpose must."""
        text = ""
        for path in self.folder.glob("faults-*.log"):
            text += path.read_text()
            path.unlink()
        return text


@pytest.fixture(scope="session", autouse=True)
def _fault_log(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NBPROF_LOG", str(folder := tmp_path_factory.mktemp("logs")))
        yield FaultLog(folder)


@pytest.fixture(autouse=True)
def faults(_fault_log):
    """Fails any test during which nbprof logged a fault of its own."""
    yield _fault_log
    if tracebacks := _fault_log.take():
        pytest.fail(f"nbprof logged a fault of its own:\n{tracebacks}", pytrace=False)


@pytest.fixture
def new_kernel(tmp_path):
    """Starts kernels of the test's own, with nbprof loaded and nothing else imported."""
    with ExitStack() as kernels:

        def start(**environment):
            kernel = kernels.enter_context(Kernel(cwd=tmp_path, **environment))
            kernel.run("%load_ext nbprof\nimport nbprof")
            return kernel

        yield start


@pytest.fixture(scope="session")
def fake_libraries(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the fake driver is a Linux library")
    folder = tmp_path_factory.mktemp("driver")
    build(folder)
    return folder


@pytest.fixture
def fake_driver(fake_libraries, tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return FakeDriver(fake_libraries, tmp_path / "faults")


@pytest.fixture(scope="session")
def stepped_clock(tmp_path_factory):
    """The environment for a process whose system clock `CDLL(None).step_clock(seconds)` steps."""
    if sys.platform != "linux":
        pytest.skip("stepping the clock needs Linux's loader")
    library = tmp_path_factory.mktemp("clock") / "stepped_clock.so"
    source = Path(__file__).parent / "support/stepped_clock.c"
    subprocess.run(
        [os.environ.get("CC", "cc"), "-shared", "-fPIC", source, "-o", library], check=True
    )
    return {"LD_PRELOAD": f"{library} {os.environ.get('LD_PRELOAD', '')}"}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("NBPROF_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"Skipping is not allowed: {report.longrepr}"
    return report
