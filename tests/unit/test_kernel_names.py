"""Short names tell alike kernels apart, by words that a reader knows."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbprof.source import kernel_names
from nbprof.source.mangling import demangled


def short_kernel_names(names):
    return kernel_names.short_kernel_names({name: demangled(name) for name in names})


ELEMENTWISE = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_{}EESt5arrayIPcLm3EEEEviT0_T1_"


@pytest.mark.parametrize(
    ("symbol", "words"),
    [
        ("_Z4gemmILi128ELb1EDF16bEvPf", "gemm<128, 1, bfloat16, float>"),
        ("_ZN2ckL4convILNS_4ModeE12ENS_5EmbedIdEEEEvv", "ck::conv<Mode, 12, Embed, double>"),
        ("_Z4gemmILi12", "gemm<>"),
        ("_Zero", "_Zero"),
    ],
)
def test_a_mangled_symbol_is_read_for_its_words(symbol, words):
    assert demangled(symbol) == words


def test_mangled_kernels_are_named_like_others():
    functors = "15CUDAFunctor_addIf", "15CUDAFunctor_addId", "11FillFunctorIf"
    assert sorted(short_kernel_names(map(ELEMENTWISE.format, functors)).values()) == [
        "vectorized_elementwise_kernel<CUDAFunctor_add> [double]",
        "vectorized_elementwise_kernel<CUDAFunctor_add> [float]",
        "vectorized_elementwise_kernel<FillFunctor>",
    ]


@given(st.sets(st.text("0123ELNIS_Dfn", max_size=20).map("_ZN1k".__add__), max_size=6))
def test_damaged_symbols_still_get_names_of_their_own(symbols):
    assert len(set(short_kernel_names(symbols).values())) == len(symbols)


def test_alike_kernels_are_not_compared_in_pairs(monkeypatch):
    comparisons = []

    class Mark(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            comparisons.append(other)
            return str.__eq__(self, other)

    monkeypatch.setattr(kernel_names, "elided", lambda text, _: Mark(text))
    names = short_kernel_names(f"void gemm<{n}, float>(int)" for n in range(500))
    assert len(comparisons) < 5 * len(names)
