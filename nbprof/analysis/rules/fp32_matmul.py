"""Matrix products run in full precision on a GPU whose tensor cores are several times faster."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.core.names import is_on_amd, matching, named
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.rules.base import Rule, Wording
from nbprof.analysis.rules.cost import cost_of_work
from nbprof.model.columns import Mask, lookup
from nbprof.model.events import Kind

_LEAST_SHARE = 0.10
_LEAST_BUSY_SHARE = 0.5
"""Below this the host sets the pace, and faster kernels would save nothing."""
_FIRST_WITH_TENSOR_CORES, _FIRST_WITH_TF32 = (7, 0), (8, 0)

_FP32_KERNEL = re.compile(r"(?<!convolve_)sgemm|gemm_f32f32_f32f32")
_TENSOR_CORE_KERNEL = re.compile(r"tf32|tensorop|s1688|s16816|s884|nvjet|fp16|bf16|f16f16", re.I)
_PRODUCT = re.compile(r"^aten::(add|badd|b)?mm$")
_CONVOLUTION = re.compile("conv")


@dataclass(frozen=True)
class Fp32Matmul(Rule):
    name = "fp32-matmul"
    needs_idle_time = False
    framework = "PyTorch"

    products: int
    has_tf32: bool

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        trace = process.trace
        capabilities = (device.capability for device in trace.devices.values())
        capability = min(filter(None, capabilities), default=(0, 0))
        has_tf32 = capability >= _FIRST_WITH_TF32
        is_unfit = is_on_amd(trace) or capability < _FIRST_WITH_TENSOR_CORES
        if is_unfit or (has_tf32 and trace.tf32_allowed):
            return None
        kernels = _fp32_products(process)
        cost, busy = cost_of_work(process, kernels), process.breakdown(process.window).busy_share
        if not cost.reaches(_LEAST_SHARE) or busy < _LEAST_BUSY_SHARE:
            return None
        return cls(cost, int(kernels.sum()), has_tf32)

    def describe(self) -> Wording:
        fix, hint = "Use float16 torch.autocast, with a GradScaler for training", "try autocast"
        if self.has_tf32:
            fix = (
                'Call torch.set_float32_matmul_precision("high") for TF32, or use bfloat16 '
                "torch.autocast"
            )
            hint = "try TF32 or autocast"
        return Wording(
            f"{self.products:,} matrix products ran in float32 without the tensor cores, for "
            f"{self.cost.share_in_words}.",
            f"{fix}. That keeps fewer digits, so check your results.",
            brief="float32 matrix products",
            hint=hint,
            is_device_work=True,
        )


def _fp32_products(process: ProcessAnalysis) -> Mask:
    """Find the kernels by name, or by their operators' input types where those were recorded."""
    trace, links = process.trace, process.links
    takes_floats = np.array([text.startswith("float[") for text in (*trace.strings, "")], bool)
    is_product = matching(trace, links.operators.name, _PRODUCT)
    is_convolution = matching(trace, links.operators.name, _CONVOLUTION).view(np.int8)
    by_type = lookup(is_product & takes_floats[links.operators.shapes], links.operator) == 1
    by_name = named(trace, Kind.KERNEL, _FP32_KERNEL) & (
        lookup(is_convolution, links.operator) != 1
    )
    products: Mask = by_name | (by_type & trace.events.is_a(Kind.KERNEL))
    return products & ~named(trace, Kind.KERNEL, _TENSOR_CORE_KERNEL)
