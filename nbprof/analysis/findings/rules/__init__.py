"""The rules that find problems, one to a file. The file `slow_optimizer` holds `SlowOptimizer`.

A false alarm is worse than silence, so a problem must also cost a real share of the steady time.
"""

from importlib import import_module

from nbprof.analysis.findings.rules.base import Rule

# Of two findings that cost the same, the earlier and more specific comes first.
_MODULES = (
    "straggler",
    "dataloader",
    "recompile",
    "cold_start",
    "pageable_copy",
    "copy_bound",
    "sync",
    "allocator_churn",
    "cpu_operator",
    "slow_optimizer",
    "idle_devices",
    "throttling",
    "exposed_communication",
    "slow_collective",
    "unfused_attention",
    "fp32_matmul",
    "fp32_convolution",
    "layout_conversion",
    "unfused_elementwise",
    "low_efficiency",
    "step_jitter",
    "python_bound",
    "launch_bound",
    "tensor_loop",
    "fragmentation",
    "memory_pressure",
    "memory_growth",
    "stray_context",
)
RULES: tuple[type[Rule], ...] = tuple(
    getattr(import_module(f"{__name__}.{name}"), name.title().replace("_", "")) for name in _MODULES
)
