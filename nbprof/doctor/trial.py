"""A real test trace: python -m nbprof.doctor.trial FRAMEWORK

It runs in a process of its own, because it initialises CUDA, can crash, and as a process's first
trace would decide what that process can trace later. It prints one line of JSON.
"""

from __future__ import annotations

import importlib
import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import nbprof

KERNELS = 10
_TRACES = 2
"""How many traces to take. Some faults appear only from a process's second trace."""


def _prepared(framework: str) -> tuple[Callable[[], object], dict[str, Any]]:
    """Give a call that launches a kernel, and what the framework says of the GPU."""
    module = importlib.import_module(framework)
    if framework == "torch":
        has_gpu = module.cuda.is_available()
        tensor = module.ones(16, device="cuda" if has_gpu else "cpu")
        build = {"cuda": module.version.cuda, "hip": module.version.hip}
        return lambda: tensor.add_(1), {"has_gpu": has_gpu, **build}
    if framework == "jax":
        array, has_gpu = module.numpy.ones(16), module.default_backend() == "gpu"
    else:
        array, has_gpu = module.ones(16), bool(module.config.list_logical_devices("GPU"))
    return lambda: array + array, {"has_gpu": has_gpu}


def run_trial(framework: str) -> dict[str, Any]:
    (launch, facts), traces = _prepared(framework), []
    for _ in range(_TRACES):
        with nbprof.profile(force=True, quiet=True, no_lines=True, framework=framework) as profile:
            for _ in range(KERNELS):
                launch()
        traces.append(profile.to_dict())
    return {
        **facts,
        "operators": min(len(trace["operators"]) for trace in traces),
        "kernels": min(sum(kernel["count"] for kernel in t["kernels"]) for t in traces),
        "notes": [note for trace in traces for note in trace["notes"]],
        "cupti_libraries": _loaded_cupti_libraries(),
    }


def _loaded_cupti_libraries() -> list[str]:
    with suppress(OSError):
        return sorted(set(re.findall(r"/\S*libcupti\S*", Path("/proc/self/maps").read_text())))
    return []


if __name__ == "__main__":
    print("\n" + json.dumps(run_trial(sys.argv[1])))
