"""Finding the products and convolutions that ran in float32, without the tensor cores."""

import numpy as np

from nbprof.analysis.core.links import Links
from nbprof.analysis.core.names import aten, is_named
from nbprof.model.columns import Mask, is_among, lookup
from nbprof.model.events import Kind
from nbprof.model.roles import REDUCED_PRECISIONS, Family, Precision, Role
from nbprof.model.trace import Trace

_PRODUCTS = aten("mm addmm bmm baddbmm")


def fp32_products(trace: Trace, links: Links) -> Mask:
    """Find the kernels by label, or by their operators' input types where those were recorded."""
    events, operators = trace.events, links.operators
    takes_floats = np.array([text.startswith("float[") for text in (*trace.strings, "")], bool)
    is_product = is_named(trace, operators.name, _PRODUCTS) & takes_floats[operators.shapes]
    by_type = (lookup(is_product, links.operator) == 1) & events.is_a(Kind.KERNEL)
    by_label = events.has(Role.MATRIX_PRODUCT) & (events.precision == Precision.FLOAT32.value)
    products: Mask = by_type | (by_label & ~_in_a_convolution(links))
    return products & ~is_among(events.precision, REDUCED_PRECISIONS)


def fp32_convolutions(trace: Trace, links: Links) -> Mask:
    is_fp32: Mask = trace.events.precision == Precision.FLOAT32.value
    return is_fp32 & _in_a_convolution(links) & ~trace.events.has(Role.LAYOUT_CONVERSION)


def _in_a_convolution(links: Links) -> Mask:
    inside: Mask = lookup(links.operators.family, links.operator) == Family.CONVOLUTIONS.value
    return inside
