"""One rule a file. Each takes the evidence and returns a finding, or None.

A false alarm is worse than silence, so a rule also needs a real share of the steady time at stake.
"""

from __future__ import annotations

from nbprof.analysis.evidence import Diagnosis, Evidence
from nbprof.analysis.rules import (
    allocator_churn,
    dataloader,
    exposed_communication,
    fp32_matmul,
    launch_bound,
    memory_growth,
    memory_pressure,
    pageable_copy,
    python_bound,
    recompile,
    slow_optimizer,
    step_jitter,
    stray_context,
    sync,
    throttling,
    unfused_attention,
)

# Of two findings with the same time at stake, the earlier and more specific comes first.
_RULES = (
    *(dataloader, recompile, pageable_copy, sync, allocator_churn, slow_optimizer, throttling),
    *(exposed_communication, unfused_attention, fp32_matmul, step_jitter, python_bound),
    *(launch_bound, memory_pressure, memory_growth, stray_context),
)


_FOR_PYTORCH_ALONE = (pageable_copy, sync, allocator_churn, fp32_matmul, memory_pressure)


def find_all(evidence: Evidence) -> list[Diagnosis]:
    is_pytorch = evidence.trace.framework == "PyTorch"
    rules = (rule for rule in _RULES if is_pytorch or rule not in _FOR_PYTORCH_ALONE)
    diagnoses = filter(None, (rule.check(evidence) for rule in rules))
    return sorted(diagnoses, key=lambda diagnosis: -diagnosis.stake.total_ns)
