"""The doctor's checks. None imports a framework or touches the driver in this process."""

from __future__ import annotations

import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata, util
from pathlib import Path
from typing import Any, Literal

from packaging.version import Version

import nbprof
from nbprof.capture.process_state import current_state
from nbprof.doctor.trial import KERNELS
from nbprof.gpu import driver
from nbprof.model.scrubbing import scrubbed
from nbprof.model.state import ABOUT_NVML, NVML_NOTE, Snapshot

_TRIAL_SECONDS = 180
_WORKS = "GPU tracing works here."
_OTHER_FRAMEWORKS = {"jax": "JAX", "tensorflow": "TensorFlow"}
_OLDEST_TORCH = (2, 4)
_OLDEST_TORCH_ON_WINDOWS = (2, 7)  # https://github.com/pytorch/pytorch/issues/93855
_CUPTI_PACKAGES = ("nvidia-cuda-cupti", "nvidia-cuda-cupti-cu13", "nvidia-cuda-cupti-cu12")
# https://github.com/pytorch/pytorch/issues/192021
_CUPTI_THAT_LOSES_KERNELS = (12, 6, 80), (13, 1)
_TOOLS_THAT_HOLD_CUPTI = ("CUDA_INJECTION64_PATH", "NSYS_PROFILING_SESSION_ID")


@dataclass(frozen=True)
class Check:
    level: Literal["ok", "note", "FAIL"]
    finding: str
    advice: str = ""


class Examination:
    """Runs the checks, yielding each as it finishes. Afterwards `verdict` is the conclusion."""

    verdict = "GPU tracing will not work here until the failures above are fixed."

    def __iter__(self) -> Iterator[Check]:
        versions = f"Python {platform.python_version()}, IPython {_version('ipython')}"
        yield Check("ok", f"nbprof {nbprof.__version__}, {versions}")
        snapshot = scrubbed(current_state())
        yield from _check_driver(snapshot)
        yield from _check_environment()
        others = [each for each in _OTHER_FRAMEWORKS if util.find_spec(each)]
        if util.find_spec("torch"):
            yield _check_torch_version()
            yield from _check_cupti_version()
            yield from self._check_trial(snapshot)
        elif not others:
            self.verdict = "Tracing needs PyTorch, JAX or TensorFlow, and none is installed."
            yield Check("note", "No framework is installed, so only lines can be timed.")
        for module in others:
            yield from self._check_other(module, snapshot)

    def _check_other(self, module: str, state: Snapshot) -> Iterator[Check]:
        """One that cannot use the GPU is no failure, as it may be there only to load data."""
        name = _OTHER_FRAMEWORKS[module]
        try:
            trial = _run_trial(module)
        except ChildProcessError as error:
            yield Check(
                "FAIL", f"{name}'s test trace {error}", f"Check that {name} works by itself."
            )
            return
        if trial["has_gpu"]:
            finding = f"{name}'s test trace recorded {trial['kernels']} of {KERNELS} kernels."
            works, verdict = trial["kernels"] >= KERNELS, _WORKS
        else:
            recorded = "its operators" if trial["operators"] else "nothing"
            finding = f"{name} has no GPU, and its test trace on the CPU recorded {recorded}."
            works, verdict = trial["operators"] > 0, "Profiling works, and covers the CPU."
        if not works:
            yield Check("FAIL", finding, " ".join(dict.fromkeys(trial["notes"])))
            return
        if not util.find_spec("torch") and self.verdict != _WORKS:
            self.verdict = verdict
        yield Check("note" if state.devices and not trial["has_gpu"] else "ok", finding)

    def _check_trial(self, state: Snapshot) -> Iterator[Check]:
        try:
            trial = _run_trial("torch")
        except ChildProcessError as error:
            yield Check("FAIL", f"The test trace {error}", "Check that PyTorch works by itself.")
            return
        if not trial["operators"]:
            yield Check("FAIL", "The test trace recorded no operators.", " ".join(trial["notes"]))
        elif trial["has_gpu"]:
            yield from self._check_kernels(trial)
        elif not state.devices:
            gpus = "There is no usable GPU here."
            if driver.is_installed() and not state.driver_version:
                gpus = "PyTorch found no GPU, and the driver cannot be read (see above)."
            self.verdict = f"{gpus} Profiling works, and covers the CPU."
            yield Check("ok", "A test trace on the CPU recorded its operators.")
        elif not (trial["cuda"] or trial["hip"]):
            yield Check("FAIL", "This PyTorch is a CPU-only build.", "Install a CUDA build.")
        elif not trial["cuda"]:
            finding = "This PyTorch is built for AMD GPUs, and this machine's are NVIDIA's."
            yield Check("FAIL", finding, "Install a CUDA build.")
        else:
            advice = (
                f"Check CUDA_VISIBLE_DEVICES, and that the driver supports CUDA {trial['cuda']}."
            )
            yield Check("FAIL", "PyTorch cannot use this machine's GPUs.", advice)

    def _check_kernels(self, trial: dict[str, Any]) -> Iterator[Check]:
        libraries = trial["cupti_libraries"]
        if len(libraries) > 1:
            advice = "If kernels go missing, leave only the one that PyTorch came with."
            yield Check("note", f"Several copies of CUPTI load: {', '.join(libraries)}", advice)
        finding = f"A test trace on the GPU recorded {trial['kernels']} of {KERNELS} kernels."
        if trial["kernels"] >= KERNELS:
            self.verdict = _WORKS
            yield Check("ok", finding)
        else:
            yield Check("FAIL", finding, " ".join(dict.fromkeys(trial["notes"])))


def _check_driver(state: Snapshot) -> Iterator[Check]:
    if state.devices:
        names = ", ".join(device.name or "unknown" for device in state.devices)
        cuda = f" (for CUDA up to {state.cuda_version})" if state.cuda_version else ""
        version = state.driver_version or "of an unknown version"
        yield Check("ok", f"Driver {version}{cuda} works, and the GPUs can be read: {names}")
    for device in state.devices:
        if reason := device.unavailable.get("name"):
            yield Check("FAIL", f"GPU {device.nvml_index} does not answer: {reason}.")
    for note in state.notes:
        yield Check("note", note.text, ABOUT_NVML if note.code == NVML_NOTE else "")
    if state.devices and not driver.is_installed():
        advice = "In a container, give it the driver's compute capability."
        yield Check("note", "The GPUs can be read, but the CUDA library was not found.", advice)


def _check_environment() -> Iterator[Check]:
    for variable in filter(os.environ.get, _TOOLS_THAT_HOLD_CUPTI):
        advice = "Only one tool in a process can use CUPTI. Run without the other."
        yield Check("note", f"{variable} is set, so another profiler is attached.", advice)
    for folder in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)):
        if Path(folder).name == "stubs" or any(Path(folder).glob("libcupti.so*")):
            advice = "It can displace PyTorch's own. If kernels go missing, remove it."
            yield Check("note", f"LD_LIBRARY_PATH has CUPTI or stub libraries in {folder}.", advice)
    if driver.is_under_wsl():
        advice = "Allow GPU performance counters for all users in the NVIDIA Control Panel."
        yield Check("note", "Under WSL2, CUPTI often refuses to trace.", advice)


def _check_torch_version() -> Check:
    version = _version("torch")
    if version and Version(version).release < _OLDEST_TORCH:
        return Check("FAIL", f"PyTorch {version} is too old.", "Install PyTorch 2.4 or later.")
    if version and sys.platform == "win32" and Version(version).release < _OLDEST_TORCH_ON_WINDOWS:
        finding = f"PyTorch {version} cannot trace a GPU on Windows."
        return Check("note", finding, "Install PyTorch 2.7 or later.")
    return Check("ok", f"PyTorch {version or 'of an unknown version'}")


def _check_cupti_version() -> Iterator[Check]:
    first_bad, first_fixed = _CUPTI_THAT_LOSES_KERNELS
    for version in filter(None, map(_version, _CUPTI_PACKAGES)):
        if first_bad <= Version(version).release < first_fixed:
            yield Check(
                "note",
                f"CUPTI {version} can lose a trace's first kernels, more with each trace.",
                "Reports say when it does; restart the kernel then. CUDA 13.1 has the fix.",
            )
        else:
            yield Check("ok", f"CUPTI {version}, NVIDIA's library for tracing kernels")


def _run_trial(framework: str) -> dict[str, Any]:
    command = [sys.executable, "-P", "-m", "nbprof.doctor.trial", framework]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_TRIAL_SECONDS)
    except subprocess.TimeoutExpired:
        raise ChildProcessError(f"did not finish in {_TRIAL_SECONDS} s.") from None
    if done.returncode < 0:
        raise ChildProcessError(f"crashed with signal {-done.returncode}.")
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        errors = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b", line)]
        raise ChildProcessError(f"failed: {(errors or lines or ['no message'])[-1]}")
    trial: dict[str, Any] = json.loads(re.findall(rb"^\{.*", done.stdout, re.MULTILINE)[-1])
    return trial


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
