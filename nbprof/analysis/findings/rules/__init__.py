"""The rules that find problems, one to a file. The file `slow_optimizer` holds `SlowOptimizer`.

A false alarm is worse than silence, so a problem must also cost a real share of the steady time.
"""

from importlib import import_module

from nbprof.analysis.findings.rules.base import Rule

# Each rule sees only the time that those before it have left, so causes come before symptoms.
_MODULES = (
    *("straggler", "recompile", "cold_start", "gc", "dataloader"),
    *("anomaly_detection", "launch_blocking", "no_kv_cache", "padding", "training_mode"),
    *("gpu_unused", "emulated_precision", "missing_no_grad", "unsynchronised_timer"),
    *("too_often", "growing_tensor"),
    *("starved_host", "pageable_copy", "copy_bound", "allocator_churn", "slow_optimizer"),
    *("not_jitted", "small_batch", "tensor_loop", "sync", "cpu_operator"),
    *("slow_collective", "exposed_communication", "idle_devices"),
    *("unfused_attention", "fp32_matmul", "fp32_convolution", "layout_conversion"),
    *("unfused_elementwise", "low_efficiency", "throttling"),
    *("python_bound", "launch_bound"),
    *("fragmentation", "memory_pressure", "memory_growth", "slowdown", "stray_context"),
)
RULES: tuple[type[Rule], ...] = tuple(
    getattr(import_module(f"{__name__}.{name}"), name.title().replace("_", "")) for name in _MODULES
)
