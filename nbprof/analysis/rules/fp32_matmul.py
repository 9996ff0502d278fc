"""Matrix products run in full precision on a GPU whose tensor cores are several times faster."""

import re

import numpy as np

from nbprof.analysis.evidence import Diagnosis, Evidence
from nbprof.analysis.names import is_on_amd, named
from nbprof.analysis.rules.wording import share_of_time
from nbprof.analysis.trees import lookup
from nbprof.model.events import NONE, Kind, Mask

_LEAST_SHARE = 0.10
_LEAST_BUSY_SHARE = 0.5
"""Below this the host sets the pace, and faster kernels would save nothing."""
_FIRST_WITH_TENSOR_CORES, _FIRST_WITH_TF32 = (7, 0), (8, 0)

_FP32_KERNEL = re.compile(r"(?<!convolve_)sgemm|gemm_f32f32_f32f32")
_TENSOR_CORE_KERNEL = re.compile(r"tf32|tensorop|s1688|s16816|s884|nvjet|fp16|bf16|f16f16", re.I)
_PRODUCT = re.compile(r"^aten::(add|badd|b)?mm$")
_CONVOLUTION = re.compile("conv")


def check(evidence: Evidence) -> Diagnosis | None:
    trace = evidence.trace
    capability = min(trace.device_capabilities.values(), default=(0, 0))
    has_tf32 = capability >= _FIRST_WITH_TF32
    is_unfit = is_on_amd(trace) or capability < _FIRST_WITH_TENSOR_CORES
    if is_unfit or (has_tf32 and trace.tf32_allowed):
        return None
    kernels = _fp32_products(evidence)
    stake = evidence.work_stake(kernels)
    if not stake.reaches(_LEAST_SHARE) or evidence.busy_share < _LEAST_BUSY_SHARE:
        return None
    fix = (
        'Call torch.set_float32_matmul_precision("high") for TF32, or use bfloat16 torch.autocast.'
        if has_tf32
        else "Use float16 torch.autocast, with a GradScaler for training."
    )
    return Diagnosis(
        "fp32-matmul",
        stake,
        f"{int(kernels.sum()):,} matrix products ran in float32 without the tensor cores, for "
        f"{share_of_time(evidence, stake)}.",
        f"{fix} That keeps fewer digits, so check your results.",
        brief="float32 matrix products",
        hint="try TF32 or autocast" if has_tf32 else "try autocast",
        is_device_work=True,
    )


def _fp32_products(evidence: Evidence) -> Mask:
    """Known by the kernel's name, or by its operator's input types where those were recorded."""
    trace, links = evidence.trace, evidence.links
    operator = lookup(links.operators.rows, links.operator)
    takes_floats = np.array([text.startswith("float[") for text in (*trace.strings, "")], bool)
    float_products = named(trace, Kind.OPERATOR, _PRODUCT) & takes_floats[trace.events.shapes]
    convolutions = named(trace, Kind.OPERATOR, _CONVOLUTION)
    by_type = (operator != NONE) & float_products[operator] & (trace.events.kind == Kind.KERNEL)
    by_name = named(trace, Kind.KERNEL, _FP32_KERNEL) & ~(
        (operator != NONE) & convolutions[operator]
    )
    products: Mask = (by_name | by_type) & ~named(trace, Kind.KERNEL, _TENSOR_CORE_KERNEL)
    return products
