"""Quoting the part of a cell that is likely to have initialised CUDA or created a context."""

from __future__ import annotations

import re
from collections.abc import Iterable

from nbprof.units import elided

_MOST_LINES = 3
_ABOUT_THE_GPU = re.compile(r"cuda|gpu|device|cuInit|\.to\(", re.IGNORECASE)
_DEVICE_NUMBER = re.compile(
    r"""(?:cuda:|cuda["'],\s*|(?:cuda|device|\.to)\(|device\s*=\s*)(\d+)""", re.IGNORECASE
)


def gpu_excerpt(source: str, cuda_indices: Iterable[int | None]) -> tuple[str, ...]:
    """Quote a short cell whole. Of a long one, keep the first line to name each of these devices,
    then the first that mention the GPU, and mark what is left out."""
    lines = [line.strip() for line in source.splitlines() if line.strip()]
    kept = set(range(len(lines)))
    if len(lines) > _MOST_LINES:
        code = {i: line for i, line in enumerate(lines) if not line.startswith("#")}
        relevant = [i for i, line in code.items() if _ABOUT_THE_GPU.search(line)] or list(code)
        kept = set()
        for index in cuda_indices:
            kept.update([i for i in relevant if str(index) in _DEVICE_NUMBER.findall(code[i])][:1])
        kept.update([i for i in relevant if i not in kept][: max(0, _MOST_LINES - len(kept))])
    return tuple(
        elided(line, 120) if i in kept else "…"
        for i, line in enumerate(lines)
        if i in kept or i == 0 or i - 1 in kept
    )
