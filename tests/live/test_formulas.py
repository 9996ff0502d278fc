"""The formulas, on real operators' recorded arguments, against counts that PyTorch makes itself.

With inputs of all ones, a product's outputs add up to its number of multiply-adds.
"""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

import nbprof

sizes, few = st.integers(1, 5), settings(max_examples=25, deadline=None)


def recorded(work):
    with nbprof.profile(shapes=True, no_lines=True, quiet=True) as profile:
        result = work()
    return result, profile


def ones(*shape):
    return torch.ones(shape, dtype=torch.float64, requires_grad=True)


@few
@given(
    st.sampled_from([((), ()), ((2,), ()), ((3,), (3,)), ((2, 1), (3,))]),
    sizes,
    sizes,
    sizes,
    st.booleans(),
)
def test_products_with_broadcasts_and_transposes(batches, rows, inner, columns, transposed):
    left, right = ones(*batches[0], rows, inner), ones(*batches[1], inner, columns)
    if transposed:
        right = ones(*batches[1], columns, inner).transpose(-1, -2)
    result, profile = recorded(lambda: left @ right)
    assert profile.to_dict()["efficiency"]["flops"] == 2 * result.sum().item()


@few
@given(*[st.integers(1, 3)] * 6, st.integers(0, 2), st.booleans(), st.booleans())
def test_convolutions(
    dimensions, groups, channels, width, stride, dilation, padding, transposed, frozen
):
    source = ones(2, groups * channels, *[9] * dimensions).requires_grad_(not frozen)
    pair = (groups * channels, 2) if transposed else (groups * 2, channels)
    weight = ones(*pair, *[width] * dimensions)
    convolve = getattr(F, f"conv{'_transpose' * transposed}{dimensions}d")
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    result, profile = recorded(lambda: convolve(source, weight, padding=padding, **options))
    # Padding is multiplied too, and a transposed convolution computes what it then crops.
    padded = source if transposed else ones(*F.pad(source, [padding] * 2 * dimensions).shape)
    flops = 2 * convolve(padded, weight, **options).sum().item()
    row = profile.operators.set_index("name").loc["aten::convolution"]
    assert (row.flops, row.bytes) == (flops, 8 * sum(t.numel() for t in (source, weight, result)))
    _, profile = recorded(lambda: result.backward(torch.ones_like(result)))
    assert profile.to_dict()["efficiency"]["flops"] == flops * (1 if frozen else 2)


@few
@given(sizes, st.integers(40, 90), st.integers(40, 90), st.booleans())
def test_attention(heads, queries, keys, is_causal):
    query, key = ones(2, heads, queries, 16), ones(2, heads, keys, 16)
    _, profile = recorded(
        lambda: (
            F.scaled_dot_product_attention(query, key, key, is_causal=is_causal).sum().backward()
        )
    )
    seen = torch.ones(queries, keys)
    pairs = (seen.tril() if is_causal else seen).sum().item()
    products = 2 + 5  # Forward and backward.
    expected = 2 * 2 * heads * pairs * 16 * products
    assert profile.to_dict()["efficiency"]["flops"] == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((32, 16), (4, 16, 24)),
        ((24, 32), (32, 16)),
        ((4, 24, 16), (16, 32)),
        ((4, 8, 16), (4, 16, 8)),
    ],
)
def test_grouped_products(left, right):
    operands = [torch.ones(shape, dtype=torch.bfloat16) for shape in (left, right)]
    offsets = None if len(left) == len(right) == 3 else torch.tensor([8, 16, 24, 32]).int()
    result, profile = recorded(lambda: torch._grouped_mm(*operands, offsets))
    row = profile.operators.set_index("name").loc["aten::_grouped_mm"]
    moved = 2 * sum(each.numel() for each in (*operands, result))
    assert (row.flops, row.bytes) == (2 * result.double().sum().item(), moved)


def call_directly(name, **given):
    """Call an attention kernel on tensors with no data, which needs no GPU. Return its FLOPs."""
    kernel = getattr(torch.ops.aten, name).default
    query, key = (torch.empty(2, length, 3, 16, device="meta") for length in (60, 90))
    arguments = dict.fromkeys(("query", "grad_out", "grad_out_", "out"), query)
    arguments |= {"key": key, "value": key} | given
    usual = {"Tensor": torch.empty((), device="meta"), "int": 0, "float": 0.0, "bool": False}
    arguments = {
        each.name: arguments.get(each.name, usual.get(str(each.type)))
        for each in kernel._schema.arguments
        if each.name in arguments or not each.has_default_value()
    }
    _, profile = recorded(lambda: kernel(**arguments))
    return next(row["flops"] for row in profile.to_dict()["operators"] if name in row["name"])


@pytest.mark.parametrize(("direction", "products"), [("forward", 2), ("backward", 5)])
@pytest.mark.parametrize(
    ("kind", "given", "diagonal"),
    [
        ("flash", {}, 90),
        ("flash", {"is_causal": True}, 30),
        ("efficient", {}, 90),
        ("efficient", {"custom_mask_type": 1}, 0),
        ("efficient", {"custom_mask_type": 2}, 30),
    ],
)
def test_attention_kernels_that_are_called_directly(direction, products, kind, given, diagonal):
    pairs = torch.ones(60, 90).tril(diagonal).sum().item()
    flops = call_directly(f"_{kind}_attention_{direction}", **given)
    assert flops == pytest.approx(2 * 2 * 3 * pairs * 16 * products, rel=0.02)


@pytest.mark.parametrize(
    ("name", "window"),
    [
        ("_flash_attention_forward", "window_size_left"),
        ("_flash_attention_backward", "window_size_left"),
        ("_efficient_attention_forward", "window_size"),
    ],
)
def test_attention_in_a_window_is_not_counted_as_whole(name, window):
    assert call_directly(name, **{window: 8}) is None


def test_a_product_counts_once_under_autocast():
    def product():
        with torch.autocast("cpu", torch.bfloat16):
            torch.mm(torch.ones(8, 4), torch.ones(4, 2))

    _, profile = recorded(product)
    assert profile.operators.set_index("name").flops["aten::mm"] == 2 * 8 * 4 * 2


def test_lines_and_modules_have_their_backward_work_once(kernel):
    kernel.run(
        """
        net, rows = nn.Sequential(nn.Linear(8, 4, bias=False)), torch.ones(16, 8)
        def step():
            y = net(rows)
            y.sum().backward()
        """
    )
    kernel.run("%%gpuprofile --shapes\nstep()")
    profile, product = kernel.profile(), 2 * 16 * 8 * 4
    assert {row["source"].strip(): row["flops"] for row in profile["lines"]} == {
        "step()": 2 * product,
        "y = net(rows)": 2 * product,
        "y.sum().backward()": product,
    }
    assert [row["flops"] for row in profile["modules"]] == [2 * product] * 2
    assert profile["efficiency"]["flops"] == 2 * product
