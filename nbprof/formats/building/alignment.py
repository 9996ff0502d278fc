"""Matching the kernels of a replayed graph, which name no call, with the calls that it recorded."""

from __future__ import annotations

from collections.abc import Sequence


def aligned(calls: Sequence[str | None], kernels: Sequence[str]) -> list[int | None] | None:
    """Give each kernel's call, or None where the order leaves a doubt.

    A call is the name of its generated kernel, or None if it goes to a library, whose kernels can
    have any name and number. The result is None unless the generated kernels match exactly.
    """
    names = set(calls)
    anchors = [i for i, name in enumerate(calls) if name is not None]
    found = [i for i, name in enumerate(kernels) if name in names]
    if [calls[i] for i in anchors] != [kernels[i] for i in found]:
        return None
    owners: list[int | None] = []
    previous = -1
    for call, kernel in zip([*anchors, len(calls)], [*found, len(kernels)], strict=True):
        between, count = range(previous + 1, call), kernel - len(owners)
        if len(between) == count:
            owners += between
        else:
            owners += [between[0] if len(between) == 1 else None] * count
        owners.append(previous := call)
    return owners[:-1]
