"""The FLOPs and bytes of one call of an operator, from its recorded arguments.

A multiply-add is two FLOPs, and a bias is none. Each input is read once and each output written
once. Only products, convolutions and attention have FLOPs; the rest are bytes alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nbprof.model.details import Input, Shape, element_bytes

_MOST_IMAGE_CHANNELS = 4
_NO_MASK, _FROM_TOP_LEFT, _FROM_BOTTOM_RIGHT = range(3)
"""Where a causal mask's diagonal begins, as PyTorch's `custom_mask_type` numbers it."""


class Demand(NamedTuple):
    flops: int | None
    bytes: int
    type: str | None = None
    """The C++ type in which the arithmetic is done."""
    sizes: tuple[int, ...] = ()
    """The lengths of rows in memory. Tensor cores are slower if one is not aligned."""


Inputs: TypeAlias = Sequence[Input]


class _NotRecorded(Exception):
    """An argument that the formula needs is not in the trace."""


def demand_of(name: str, inputs: Inputs, is_fused: bool) -> Demand | None:
    """Apply the operator's formula. Return None if it has none, or its arguments do not fit."""
    library, _, operator = name.partition("::")
    formula = _FORMULAS.get(operator) if library == "aten" else _all_arguments if is_fused else None
    try:
        return formula(inputs) if formula else None
    except (_NotRecorded, LookupError, TypeError, ValueError, ZeroDivisionError):
        return None


def _element_bytes(tensor: Input) -> int:
    if (size := element_bytes(tensor.type)) is None:
        raise _NotRecorded
    return size


def _bytes(*tensors: Input) -> int:
    """Sum the tensors' sizes. A dimension that was broadcast, with a stride of 0, is read once."""
    return sum(
        _element_bytes(each)
        * prod(
            n
            for n, stride in zip(each.shape, each.strides or each.shape, strict=True)
            if stride or not n
        )
        for each in tensors
        if each.shape
    )


def _value(argument: Input) -> Any:
    if argument.value is None:
        raise _NotRecorded
    return argument.value


def _product(
    inputs: Inputs, first: int, keeps_batch: bool = True, bias: int | None = None
) -> Demand:
    left, right = inputs[first], inputs[first + 1]
    *batch, rows, inner = left.shape
    columns = right.shape[-1] if len(right.shape) > 1 else 1
    outputs = rows * columns * (prod(batch) if keeps_batch else 1)
    moved = _bytes(left, right) + outputs * max(_element_bytes(left), 2)  # 8-bit inputs give more.
    moved += 0 if bias is None else _bytes(inputs[bias])
    sizes = (_row_length(left), _row_length(right), columns)
    flops = 2 * prod(batch) * rows * inner * columns
    return Demand(flops, moved, left.type, tuple(size for size in sizes if size > 1))


def _row_length(matrix: Input) -> int:
    """Find the distance in memory between a matrix's rows, or if it is transposed its columns."""
    strides = [each for each in (matrix.strides or ())[-2:] if isinstance(each, int)]
    return max(strides) if strides and min(matrix.shape[-2:]) > 1 else matrix.shape[-1]


def _grouped_product(inputs: Inputs, offsets: int) -> Demand:
    """An operand with no dimension for the groups is split among them, at the offsets."""
    left, right = inputs[:2]
    if len(left.shape) == len(right.shape) == 3:
        return _product(inputs, 0)
    (rows, inner), columns, (groups,) = left.shape[-2:], right.shape[-1], inputs[offsets].shape
    outputs = rows * columns * (groups if len(left.shape) == len(right.shape) else 1)
    # With fewer rows than groups, as in decoding, some groups' weights are never read.
    read = min(rows, groups) if len(right.shape) == 3 else groups
    moved = _bytes(left) + _bytes(right) * read // groups + outputs * max(_element_bytes(left), 2)
    return Demand(2 * rows * inner * columns, moved, left.type)


def _dot(inputs: Inputs) -> Demand:
    return Demand(2 * prod(inputs[0].shape), _bytes(*inputs[:2]), inputs[0].type)


def _convolution_flops(source: Shape, weight: Shape, result: Shape, is_transposed: bool) -> int:
    return 2 * prod(source if is_transposed else result) * prod(weight[1:])


def _convolution(inputs: Inputs) -> Demand:
    source, weight, bias = inputs[:3]
    *settings, is_transposed, extra, groups = map(_value, inputs[3:9])
    count = len(weight.shape) - 2
    stride, padding, dilation, extra = (np.broadcast_to(s or 0, count) for s in (*settings, extra))
    sizes, reach = np.array(source.shape[2:]), dilation * (np.array(weight.shape[2:]) - 1) + 1
    channels, sizes = (
        (weight.shape[1] * groups, (sizes - 1) * stride - 2 * padding + reach + extra)
        if is_transposed
        else (weight.shape[0], (sizes + 2 * padding - reach) // stride + 1)
    )
    result = source.shape[0], channels, *sizes.tolist()
    moved = _bytes(source, weight, bias) + prod(result) * _element_bytes(source)
    flops = _convolution_flops(source.shape, weight.shape, result, is_transposed)
    return Demand(flops, moved, source.type, _channels(source.shape[1], channels, groups))


def _convolution_backward(inputs: Inputs) -> Demand:
    """Each of the input's and the weight's gradients takes as much as the forward pass."""
    gradient, source, weight = inputs[:3]
    wanted = sum(_value(inputs[10])[:2])
    each = _convolution_flops(source.shape, weight.shape, gradient.shape, _value(inputs[7]))
    moved = _bytes(gradient) + wanted * _bytes(source, weight)
    sizes = _channels(source.shape[1], gradient.shape[1], _value(inputs[9]))
    return Demand(wanted * each, moved, source.type, sizes)


def _channels(before: int, after: int, groups: int) -> tuple[int, ...]:
    """Images and depthwise convolutions have kernels of their own, which need no alignment."""
    if groups == before > 1:
        return ()
    return (before, after) if before > _MOST_IMAGE_CHANNELS else (after,)


def _attention(tensors: Inputs, mask: int, is_backward: bool, heads_first: bool = True) -> Demand:
    """The backward pass has five products for the forward pass's two."""
    query, key, value = tensors[is_backward : is_backward + 3]
    queries, keys = (each.shape[-2 if heads_first else -3] for each in (query, key))
    width, value_width = query.shape[-1], value.shape[-1]
    heads, diagonal = prod(query.shape[:-1]) // queries, min(queries, keys)
    pairs = 2 * queries * keys  # Doubled, to stay whole when halved.
    trapezium = 2 * diagonal * keys - diagonal**2
    pairs = {_NO_MASK: pairs, _FROM_TOP_LEFT: pairs - trapezium, _FROM_BOTTOM_RIGHT: trapezium}[
        mask
    ]
    widths = 3 * width + 2 * value_width if is_backward else width + value_width
    moved = _bytes(query, key, value) + heads * queries * value_width * _element_bytes(query)
    return Demand(heads * pairs * widths, moved * (1 + is_backward), query.type, (width,))


def _scaled_dot_product(inputs: Inputs, causal: int, is_backward: bool = False) -> Demand:
    return _attention(inputs, _FROM_TOP_LEFT if _value(inputs[causal]) else _NO_MASK, is_backward)


def _attention_kernel(
    inputs: Inputs, mask: int, lengths: tuple[int, ...], window: int, is_backward: bool = False
) -> Demand:
    """For the kernels that libraries call directly. The numbers are positions of arguments.

    Sequences of different lengths are given in tensors, whose values no trace has.
    """
    is_ragged = any(inputs[each].shape for each in lengths if each < len(inputs))
    if is_ragged or any(each.value not in (None, -1) for each in inputs[window : window + 1]):
        raise _NotRecorded
    kind = _value(inputs[mask])  # Flash attention's is only `is_causal`.
    return _attention(inputs, _FROM_BOTTOM_RIGHT if kind is True else kind, is_backward, False)


def _passes(inputs: Inputs, count: int) -> Demand:
    """A tensor like the first argument is read or written this many times."""
    if not inputs[0].shape:
        raise _NotRecorded
    return Demand(None, count * prod(inputs[0].shape) * _element_bytes(inputs[0]))


def _elementwise(inputs: Inputs, operands: int, gives_bool: bool = False) -> Demand:
    tensors = [each for each in inputs[:operands] if each.shape]
    element = 1 if gives_bool else max(map(_element_bytes, tensors))
    outputs = prod(np.broadcast_shapes(*(each.shape for each in tensors)))
    return Demand(None, _bytes(*tensors) + outputs * element)


def _copy(inputs: Inputs) -> Demand:
    return Demand(None, _passes(inputs, 1).bytes + _bytes(inputs[1]))


def _reduction(inputs: Inputs) -> Demand:
    """The result counts only if the dimensions that it keeps were recorded."""
    source, dims = inputs[0], inputs[1].value if inputs[1:] else None
    moved = _passes(inputs, 1).bytes
    if dims and isinstance(dims, tuple):
        moved += moved // prod(source.shape[int(dim)] for dim in dims)
    return Demand(None, moved)


def _all_arguments(inputs: Inputs) -> Demand:
    if not (moved := _bytes(*inputs)):
        raise _NotRecorded
    return Demand(None, moved)


def _each(
    names: str, formula: Callable[..., Demand], **settings: Any
) -> dict[str, Callable[[Inputs], Demand]]:
    """Give these operators, and their in-place forms, one formula."""
    return {name + end: partial(formula, **settings) for name in names.split() for end in ("", "_")}


def _attention_pair(
    name: str, causal: int, in_backward: int
) -> dict[str, Callable[[Inputs], Demand]]:
    """`causal` and `in_backward` are the positions of `is_causal`."""
    return {
        f"_scaled_dot_product_{name}": partial(_scaled_dot_product, causal=causal),
        f"_scaled_dot_product_{name}_backward": partial(
            _scaled_dot_product, causal=in_backward, is_backward=True
        ),
    }


_FORMULAS: dict[str, Callable[[Inputs], Demand]] = {
    **_each("mm bmm mv _scaled_mm _scaled_mm_v2 _int_mm", _product, first=0),
    **_each("_grouped_mm", _grouped_product, offsets=2),
    **_each("_scaled_grouped_mm", _grouped_product, offsets=4),
    **_each("addmm baddbmm addmv _addmm_activation", _product, first=1, bias=0),
    **_each("addbmm", _product, first=1, bias=0, keeps_batch=False),
    **_each("dot", _dot),
    **_each("convolution", _convolution),
    **_each("convolution_backward", _convolution_backward),
    **_attention_pair("flash_attention", 4, 11),
    **_attention_pair("flash_attention_for_cpu", 4, 7),
    **_attention_pair("efficient_attention", 6, 11),
    **_attention_pair("cudnn_attention", 6, 14),
    "_flash_attention_forward": partial(_attention_kernel, mask=8, lengths=(3, 13), window=11),
    "_flash_attention_backward": partial(
        _attention_kernel, mask=11, lengths=(6,), window=15, is_backward=True
    ),
    "_efficient_attention_forward": partial(_attention_kernel, mask=9, lengths=(4, 12), window=13),
    "_efficient_attention_backward": partial(
        _attention_kernel, mask=14, lengths=(6,), window=18, is_backward=True
    ),
    **_each("fill zero", _passes, count=1),
    **_each(
        "_softmax _log_softmax native_layer_norm native_group_norm _fused_rms_norm",
        _passes,
        count=2,
    ),
    **_each("native_batch_norm cudnn_batch_norm miopen_batch_norm", _passes, count=2),
    **_each(
        "_softmax_backward_data _log_softmax_backward_data native_layer_norm_backward",
        _passes,
        count=3,
    ),
    **_each(
        "native_group_norm_backward _fused_rms_norm_backward native_batch_norm_backward",
        _passes,
        count=3,
    ),
    **_each("cudnn_batch_norm_backward miopen_batch_norm_backward", _passes, count=3),
    **_each(
        "relu gelu silu sigmoid tanh leaky_relu exp log sqrt rsqrt neg abs sin cos erf",
        _elementwise,
        operands=1,
    ),
    **_each("reciprocal clamp clamp_min clamp_max hardtanh softplus", _elementwise, operands=1),
    **_each("add sub rsub mul div pow maximum minimum masked_fill lerp", _elementwise, operands=2),
    **_each(
        "threshold_backward gelu_backward silu_backward sigmoid_backward tanh_backward",
        _elementwise,
        operands=2,
    ),
    **_each("where addcmul addcdiv", _elementwise, operands=3),
    **_each("eq ne lt le gt ge", _elementwise, operands=2, gives_bool=True),
    **_each("copy", _copy),
    **_each("sum mean amax amin", _reduction),
}
