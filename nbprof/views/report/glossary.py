"""What the report's columns, causes and terms mean, for hovering and for screen readers."""

from __future__ import annotations

import re

from nbprof.analysis.time.causes import Cause

COLUMNS = {
    "cost": (
        "What the line cost the run: its GPU work, then the idle time that it caused, or with no "
        "GPU its own time. The faint part is in the lines that it called, or in workers."
    ),
    "GPU": "The time of the kernels and copies that it launched, through what it called too",
    "own GPU": "GPU time, less that of the operators that it called",
    "backward": "The backward pass of its operators. The line with backward() counts this too.",
    "GPU idle": "How long the GPU had no work because of this line. The square is the main cause.",
    "charged": (
        "Host time, but JAX's work counts for the line that called it, and not for the line that "
        "was running or waiting meanwhile"
    ),
    "host": "Wall time on the CPU side, including what it called and any waiting",
    "own host": "Wall time on the CPU side, less that of the others in this table that it called",
    "itself": "Forward and backward time together, less that of the modules that it called",
    "runs": "How often the line ran. With ≥, it was so hot that counting stopped.",
    "calls": "How often it was called",
    "count": "How many there were",
    "of peak": (
        "How close it came to the device's limit, and whether compute or memory sets that. Data "
        "from a cache can take it past 100%"
    ),
    "rate": "The arithmetic that it did in a second, or else the memory that it moved",
    "share": "Its part of the whole",
    "mean": "The average time of one",
    "time": "How long it took in all",
    "total": "Their summed time, which includes waiting for the other ranks",
    "longest": "The time of the longest one",
    "size": "The bytes that it takes up or moves",
    "bus bandwidth": "The bytes a second that each GPU's link carried, counted as NCCL does",
    "compute": "The time in which the rank was computing",
    "communication": "The time in which the rank was exchanging data with the others",
    "not overlapped": "The communication during which nothing computed, so that it held up the run",
    "traced": "The time that the profiler watched",
    "kind": "What sort of thing it is",
    "device": "Where the memory is",
    "free": "The bytes of this segment that no tensor uses",
    "largest gap": "The largest tensor that would still fit in this segment",
}
COLUMNS["host (CPU)"] = COLUMNS["host"]

_CAUSES = {
    Cause.COMPUTE: "The GPU ran a kernel",
    Cause.COMMUNICATION: "Data was exchanged with other ranks, and nothing computed meanwhile",
    Cause.COPY: "The GPU copied or filled memory, and no kernel ran",
    Cause.DATALOADER: "The code was waiting for its next batch",
    Cause.SYNC: "The code had waited for a result, as .item() does, so no work was left queued",
    Cause.COMPILE: "torch.compile or jax.jit was compiling",
    Cause.ALLOCATION: "The code was getting memory from the driver, or giving it back",
    Cause.GC: "Python's garbage collector was running",
    Cause.LAUNCH: "The CPU was preparing the next kernel, which took longer than the last one ran",
    Cause.PYTHON: "Code other than the framework's operators was running, or sleeping",
    Cause.CPU_OPERATOR: "The framework was computing on the CPU",
    Cause.HOST_COPY: "The CPU was blocked in a copy to or from the GPU",
    Cause.COLD_START: "A first call was loading or tuning kernels, which a process does once",
    Cause.TRACING: "The profiler had paused the code, to get memory for its own records",
    Cause.QUEUED: "Work had been launched, but waited for another stream, device or process",
    Cause.OTHER: "Idle time that has none of the other causes, such as a slow call into the driver",
    Cause.UNKNOWN: "The profiler has no record of this time, so it may not have been idle",
}

_TERMS = {
    "host": "The CPU side: your Python process",
    "kernels?": "A kernel is one function that runs on the GPU",
    "operators?": "An operator is one of the framework's built-in functions, such as aten::mm",
    "launch(?:es|ed)?": "The CPU launches a kernel by queueing it, and goes on without waiting",
    "sync": "A call that makes the CPU wait for the GPU to finish, such as .item()",
    "steady steps": "The turns of the loop after the warm-up, less any that evaluate or save",
    "warm-up": "The first steps, which also load, tune and allocate",
    "traced time": "The time that the profiler watched",
    "collectives?": "A collective is an exchange in which all the ranks take part, like all_reduce",
    "ranks?": "A rank is one process of a distributed job",
    "straggler": "The rank that the others keep waiting for",
    "streams?": "A stream is a queue of GPU work that runs in order",
    "contexts?": "A context is CUDA's state for one process on one GPU. It takes memory there.",
    "tensor cores": "The GPU's units for matrix products, which are far faster at fewer digits",
    "TF32": "A float32 with fewer digits, which the tensor cores can multiply",
    "CUDA graphs?": "A CUDA graph replays a recorded run of kernels with a single launch",
    "pageable": "Ordinary CPU memory, which the GPU cannot copy from by itself",
    "pinned": "CPU memory that is locked in place, so that the GPU can copy from it by itself",
    "elementwise": "Working on each element alone, as + and relu do",
    "prefill": "The first pass of generation, which reads the prompt",
    "decode": "The passes of generation that each make one token",
    "activations": "The tensors that the forward pass keeps for the backward pass",
    "reserved": "Taken from the GPU by PyTorch, whether or not a tensor uses it now",
    "NVML": "NVIDIA's library for reading a GPU's state, which nvidia-smi also uses",
}
TERM = re.compile(
    r"(?<![\w.:/-])(?:" + "|".join(f"({term})" for term in _TERMS) + r")(?![\w/-]|\.\w)"
)
_MEANINGS = list(_TERMS.values())


def meaning_of(cause: Cause, on_gpu: bool) -> str:
    is_on_host = cause is Cause.COMPUTE and not on_gpu
    return "One of the framework's operators ran on the CPU" if is_on_host else _CAUSES[cause]


def meaning_of_term(found: re.Match[str]) -> str:
    """Explain a match of TERM."""
    return _MEANINGS[(found.lastindex or 1) - 1]
