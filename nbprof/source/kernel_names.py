"""Short names for kernels, whose full C++ signatures run to thousands of characters."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from nbprof.units import elided

LONGEST = 64

_ANONYMOUS = re.compile(r"\(anonymous namespace\)::|<unnamed>::|\[abi:\w*\]")
_RETURN_TYPE = re.compile(r"^void |^(typename )?std::(__\w+::)?enable_if<.{0,2000}?>::type ")
_WORD = re.compile(r"[A-Za-z0-9]+")
_MOST_WORDS = 2
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
# One generic kernel serves many operations. What it does is named among its template arguments.
_GENERIC = re.compile(
    r"elementwise|^reduce_kernel|multi_tensor_apply|^Kernel2?$|^device_kernel$|^kernel$"
)
_OPERATION = re.compile(
    r"Functor|functor|_kernel|Kernel|Ops?$|_cuda$|_impl$|gemm|^launch_|^cutlass_|^sm\d"
)
_WRAPPER = re.compile(
    r"^(gpu_(index_)?kernel\w*|[AB]?UnaryFunctor|BinaryFunctor|ReduceOp|index_kernel_impl"
    r"|(Unary|Binary|Ternary|Pointwise)Op\w*Functor|distribution_nullary_kernel)$"
)


def short_kernel_names(demangled: Mapping[str, str]) -> dict[str, str]:
    """Shorten each recorded name. Those that would be alike get words in which they differ."""
    alike: dict[str, list[str]] = defaultdict(list)
    for name in sorted(demangled):
        alike[short_kernel_name(demangled[name])].append(name)
    labels = {}
    for short, group in alike.items():
        marks = _differences([_WORD.findall(demangled[name]) for name in group])
        uses = Counter(marks)
        for number, (name, mark) in enumerate(zip(group, marks, strict=True), start=1):
            mark += f" #{number}" if uses[mark] > 1 else ""
            ending = f" [{mark.strip()}]" if len(group) > 1 else ""
            labels[name] = elided(short, LONGEST - len(ending)) + ending
    return labels


def _differences(names: list[list[str]]) -> list[str]:
    """Pick the rarest words of each name. Where names have the same words, go by their places."""
    anywhere = Counter(word for words in names for word in set(words))
    in_place = Counter(each for words in names for each in enumerate(words))
    marks = []
    for words in names:
        own = [each for each in enumerate(words) if in_place[each] < len(names)]
        own.sort(key=lambda each: (anywhere[each[1]], in_place[each]))
        chosen = dict.fromkeys(word for _, word in own)
        marks.append(elided(" ".join(list(chosen)[:_MOST_WORDS]), LONGEST // 3))
    return marks


def signature_of(name: str) -> str:
    """Drop the return type, anonymous namespaces and ABI tags, so that the name comes first."""
    return _RETURN_TYPE.sub("", _ANONYMOUS.sub("", name))


def short_kernel_name(name: str) -> str:
    """Shorten a kernel's signature, as to "vectorized_elementwise_kernel<CUDAFunctor_add>"."""
    qualified, *arguments = re.split(r"[<(]", signature_of(name), maxsplit=1)
    short = qualified.rpartition("::")[2].strip()
    if not re.fullmatch(r"[\w.$]+", short):  # Not a function's name: leave it as it is.
        short = name
    elif arguments and _GENERIC.search(short):
        words = _IDENTIFIER.findall(arguments[0])
        operation = next((w for w in words if _OPERATION.search(w) and not _WRAPPER.match(w)), "")
        short += f"<{operation}>" if operation else ""
    return elided(short, LONGEST)
