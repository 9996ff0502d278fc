"""Short names for kernels, whose full C++ signatures run to thousands of characters."""

from __future__ import annotations

import re

from nbprof.units import elided

LONGEST = 64

_ANONYMOUS = re.compile(r"\(anonymous namespace\)::|<unnamed>::")
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
_MANGLED_PREFIX = re.compile(r"_ZN?L?")
_MANGLED_LENGTH = re.compile(r"\d{1,4}")
# One generic kernel serves many operations. What it does is named among its template arguments.
_GENERIC = re.compile(
    r"elementwise|^reduce_kernel|multi_tensor_apply|^Kernel2?$|^device_kernel$|^kernel$"
)
_OPERATION = re.compile(r"Functor|functor|_kernel|Kernel|Ops?$|_cuda$|_impl$|gemm|^cutlass_|^sm\d")
_WRAPPER = re.compile(
    r"^(gpu_(index_)?kernel\w*|[AB]?UnaryFunctor|BinaryFunctor|ReduceOp|index_kernel_impl"
    r"|(Unary|Binary|Ternary|Pointwise)Op\w*Functor|distribution_nullary_kernel)$"
)


def short_kernel_name(name: str) -> str:
    """Shorten a kernel's signature, as to "vectorized_elementwise_kernel<CUDAFunctor_add>"."""
    signature = _ANONYMOUS.sub("", name).removeprefix("void ")
    qualified, *arguments = re.split(r"[<(]", signature, maxsplit=1)
    short = _last_mangled_name(qualified) or qualified.rpartition("::")[2].strip()
    if not re.fullmatch(r"[\w.$]+", short):  # Not a function's name: leave it as it is.
        short = name
    elif arguments and _GENERIC.search(short):
        words = _IDENTIFIER.findall(arguments[0])
        operation = next((w for w in words if _OPERATION.search(w) and not _WRAPPER.match(w)), "")
        short += f"<{operation}>" if operation else ""
    return elided(short, LONGEST)


def _last_mangled_name(symbol: str) -> str | None:
    """Extract the last identifier of a mangled symbol. Kineto leaves very long names mangled."""
    prefix = _MANGLED_PREFIX.match(symbol)
    if prefix is None:
        return None
    name, position = None, prefix.end()
    while length := _MANGLED_LENGTH.match(symbol, position):
        position = length.end() + int(length[0])
        name = symbol[length.end() : position]
    return name
