"""Scenarios for a real GPU, each checked against a second source. See docs/development.md."""

import os
import zipfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.gpu.conftest import IS_SIMULATED, gpu_count
from tests.hardware.machine import Machine


def pytest_generate_tests(metafunc):
    """Run each scenario on hardware, and rehearse it wherever its `also_on` mark says."""
    if "machine" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("also_on")
        kinds = [pytest.param("hardware", marks=pytest.mark.hardware)]
        kinds += [pytest.param(k, marks=pytest.mark.rehearsal) for k in (mark.args if mark else ())]
        metafunc.parametrize("machine", kinds, indirect=True)


@pytest.fixture
def machine(request, tmp_path):
    kind = request.param
    if kind == "hardware" and (IS_SIMULATED or not gpu_count()):
        pytest.skip("needs an NVIDIA GPU and a CUDA build of PyTorch")
    if kind == "simulator" and not IS_SIMULATED:
        pytest.skip("needs the simulated machine")
    with ExitStack() as processes:
        machine = Machine(kind, tmp_path, processes)
        yield machine
    if kind == "hardware":  # A rehearsal's timings and traces say nothing about a GPU.
        request.node.user_properties += [("measured", text) for text in machine.measurements]
        if folder := os.environ.get("NBPROF_RECORDINGS"):
            _keep(machine.recordings, request.node.name, Path(folder))


def pytest_terminal_summary(terminalreporter):
    rows = [
        f"{report.head_line}: {text}"
        for report in terminalreporter.stats.get("", ())
        if report.when == "teardown"
        for key, text in report.user_properties
        if key == "measured"
    ]
    if rows:
        terminalreporter.section("measured on this GPU")
        terminalreporter.line("\n".join(rows))


def _keep(recordings, test_name, folder):
    """Add a scenario's files to one archive, which is easier to fetch than many files."""
    scenario = test_name.removeprefix("test_").replace("[", "-").rstrip("]")
    folder.mkdir(parents=True, exist_ok=True)
    archive = folder / f"recordings{os.environ.get('PYTEST_XDIST_WORKER', '')}.zip"
    with zipfile.ZipFile(archive, "a", zipfile.ZIP_DEFLATED) as kept:
        for path in filter(Path.is_file, recordings.iterdir()):
            kept.write(path, f"{scenario}/{path.name}")
