"""The optimizer updates one parameter at a time."""

import re

from nbprof.analysis.evidence import Diagnosis, Evidence
from nbprof.analysis.names import named
from nbprof.analysis.rules.wording import INFLATED, share_of_time
from nbprof.model.events import NONE, Kind

_LEAST_SHARE = 0.10
_FEWEST_KERNELS_A_STEP = 20
_BATCHED_OPERATOR = re.compile(r"^aten::_(foreach|fused)_")
_BATCHED_KERNEL = re.compile("multi_tensor_apply|^triton_")


def check(evidence: Evidence) -> Diagnosis | None:
    trace, spans = evidence.trace, evidence.host.optimizing
    if not evidence.knows_idle_time or not len(spans):
        return None
    inside = spans.index_at(evidence.host.time_ns) != NONE
    batched = named(trace, Kind.OPERATOR, _BATCHED_OPERATOR) | named(
        trace, Kind.KERNEL, _BATCHED_KERNEL
    )
    kernels = inside & (trace.events.kind == Kind.KERNEL)
    per_step = int(kernels.sum()) // len(spans)
    if per_step < _FEWEST_KERNELS_A_STEP or (inside & batched).any():
        return None
    stake = evidence.idle_stake(spans.index_at(evidence.idle.start_ns) != NONE, kernels)
    if not stake.reaches(_LEAST_SHARE):
        return None
    return Diagnosis(
        "slow-optimizer",
        stake,
        f"The optimizer launched {per_step:,} kernels a step, one parameter at a time, and took "
        f"{share_of_time(evidence, stake)}. {INFLATED}",
        "Build it with fused=True or foreach=True, which update all parameters in a few kernels.",
        brief="the optimizer's many small kernels",
        hint="try fused=True",
        is_device_work=True,
    )
