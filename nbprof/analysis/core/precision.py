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
    is_product = np.append(is_named(trace, operators.name, _PRODUCTS), False)[links.operator]
    by_type = is_product & takes_type(trace, links, "float[") & events.is_a(Kind.KERNEL)
    by_label = events.has(Role.MATRIX_PRODUCT) & (events.precision == Precision.FLOAT32.value)
    products: Mask = by_type | (by_label & ~in_a_convolution(links))
    return products & ~is_among(events.precision, REDUCED_PRECISIONS)


def takes_type(trace: Trace, links: Links, start: str) -> Mask:
    """Mark what was launched by an operator whose recorded inputs begin so, as in "double["."""
    matches = np.array([text.startswith(start) for text in (*trace.strings, "")], np.int8)
    marked: Mask = lookup(matches[links.operators.shapes], links.operator) == 1
    return marked


def fp32_convolutions(trace: Trace, links: Links) -> Mask:
    is_fp32: Mask = trace.events.precision == Precision.FLOAT32.value
    return is_fp32 & in_a_convolution(links) & ~trace.events.has(Role.LAYOUT_CONVERSION)


def in_a_convolution(links: Links) -> Mask:
    inside: Mask = lookup(links.operators.family, links.operator) == Family.CONVOLUTIONS.value
    return inside
