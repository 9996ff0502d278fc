"""Finding the products and convolutions that ran in float32, without the tensor cores."""

import re

import numpy as np

from nbprof.analysis.core.links import Links
from nbprof.analysis.core.names import LAYOUT_KERNEL, is_on_amd, matching, named
from nbprof.model.columns import Mask, lookup
from nbprof.model.events import Kind
from nbprof.model.trace import Trace

FIRST_WITH_TENSOR_CORES, FIRST_WITH_TF32 = (7, 0), (8, 0)
_GENERATIONS = {"^volta_": (7, 0), "^turing_": (7, 5), "^ampere_": (8, 0)}
_FP32_PRODUCT = re.compile(r"(?<!convolve_)sgemm|gemm_f32f32_f32f32")
_FP32_CONVOLUTION = re.compile(r"scudnn|sgemm|<float\b|f32f32_f32f32|winograd|fft|cgemm")
TENSOR_CORE_KERNEL = re.compile(
    r"tf32|tensorop|[sh](1688|16816|884)|nvjet|fp?16|float16|half", re.I
)
_PRODUCT = re.compile(r"^aten::(add|badd|b)?mm$")
_CONVOLUTION = re.compile("conv(?!ert)")


def capability_of(trace: Trace) -> tuple[int, int]:
    """Find the oldest NVIDIA GPU's compute capability. Old traces tell it only in kernel names."""
    if is_on_amd(trace):
        return 0, 0
    stated = min(
        filter(None, (device.capability for device in trace.devices.info.values())), default=None
    )
    seen = (
        c for name, c in _GENERATIONS.items() if named(trace, Kind.KERNEL, re.compile(name)).any()
    )
    return stated or max(seen, default=(0, 0))


def fp32_products(trace: Trace, links: Links) -> Mask:
    """Find the kernels by name, or by their operators' input types where those were recorded."""
    takes_floats = np.array([text.startswith("float[") for text in (*trace.strings, "")], bool)
    is_product = matching(trace, links.operators.name, _PRODUCT)
    by_type = lookup(is_product & takes_floats[links.operators.shapes], links.operator) == 1
    by_name = named(trace, Kind.KERNEL, _FP32_PRODUCT) & ~_in_a_convolution(trace, links)
    products: Mask = by_name | (by_type & trace.events.is_a(Kind.KERNEL))
    return products & ~named(trace, Kind.KERNEL, TENSOR_CORE_KERNEL)


def fp32_convolutions(trace: Trace, links: Links) -> Mask:
    kernels = named(trace, Kind.KERNEL, _FP32_CONVOLUTION) & _in_a_convolution(trace, links)
    return (
        kernels
        & ~named(trace, Kind.KERNEL, TENSOR_CORE_KERNEL)
        & ~named(trace, Kind.KERNEL, LAYOUT_KERNEL)
    )


def _in_a_convolution(trace: Trace, links: Links) -> Mask:
    is_convolution = matching(trace, links.operators.name, _CONVOLUTION).view(np.int8)
    inside: Mask = lookup(is_convolution, links.operator) == 1
    return inside
