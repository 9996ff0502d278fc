"""A real test trace: python -m nbprof.doctor.trial

It runs in a process of its own, because it initialises CUDA, can crash, and as a process's first
trace would decide what that process can trace later. It prints one line of JSON.
"""

from __future__ import annotations

import importlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import nbprof

KERNELS = 10
_TRACES = 2
"""How many traces to take. Some faults appear only from a process's second trace."""


def run_trial() -> dict[str, Any]:
    torch = importlib.import_module("torch")
    has_gpu = torch.cuda.is_available()
    tensor = torch.ones(16, device="cuda" if has_gpu else "cpu")
    traces = []
    for _ in range(_TRACES):
        with nbprof.profile(force=True, quiet=True, no_lines=True) as profile:
            for _ in range(KERNELS):
                tensor.add_(1)
        traces.append(profile.to_dict())
    return {
        "cuda": torch.version.cuda,
        "hip": torch.version.hip,
        "has_gpu": has_gpu,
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
    print("\n" + json.dumps(run_trial()))
