"""Finding the forward operators that checkpointing runs again, and the ones that they repeat."""

from __future__ import annotations

import numpy as np

from nbprof.analysis.core.names import aten, is_named
from nbprof.analysis.core.nesting import Nesting
from nbprof.model.columns import NONE, Ints, Mask, lookup
from nbprof.model.roles import Role
from nbprof.model.trace import Trace

_ONLY_FORWARD = aten(
    "linear embedding scaled_dot_product_attention dropout relu gelu silu",
    "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
    "batch_norm group_norm instance_norm layer_norm rms_norm _weight_norm",
)
"""A backward formula calls none of these, even when it builds a graph of its own."""
_INCIDENTAL = {"detach", *aten("detach detach_ empty empty_like empty_strided set_ lift_fresh")}
_LEAST_AGREEMENT = 0.8
_SHIFTS = sorted(range(-8, 9), key=abs)


def with_recomputation(
    trace: Trace, operators: Nesting, forward: Ints, is_backward: Mask
) -> tuple[Ints, Mask]:
    """Mark the recomputed operators, and link them and their backward nodes to the originals."""
    events, parent = trace.events, operators.parent
    is_node = is_backward[operators.rows]
    is_child = np.append(is_node, False)[parent] & ~is_node
    has_grad = is_child & (events.sequence[operators.rows] != NONE)
    is_reentrant = operators.has(Role.REENTRANT_CHECKPOINT)
    signs = has_grad & (is_named(trace, operators.name, _ONLY_FORWARD) | is_reentrant[parent])
    if not signs.any():
        return forward, signs
    nodes = np.arange(len(operators))
    is_kept = ~is_named(trace, operators.name, _INCIDENTAL)
    in_backward = operators.inherit(np.where(is_node, 1, NONE)) == 1
    is_written = ((parent == NONE) & ~is_reentrant) | np.append(is_reentrant, False)[parent]
    written = np.flatnonzero(is_written & is_kept & ~in_backward)
    children = np.flatnonzero(is_child & is_kept)
    children = children[np.argsort(parent[children], kind="stable")]

    original, is_again = np.full(len(nodes), NONE), np.zeros(len(nodes), bool)
    for node in np.unique(parent[signs]).tolist():
        again = children[slice(*np.searchsorted(parent[children], [node, node + 1]))]
        with_grad = np.flatnonzero(has_grad[again])
        again = again[with_grad.min(initial=len(again)) : with_grad.max(initial=NONE) + 1]
        is_again[again] = True
        if forward[node] != NONE:
            # A reentrant block is its forward operator's children. Any other ends at that operator.
            after = int(np.searchsorted(written, forward[node], "right"))
            start = after if is_reentrant[node] else after - len(again)
            original[again] = _aligned(operators.name, written, again, start)
    root = operators.inherit(np.where(is_again, nodes, NONE))
    original, is_again = lookup(original, root), root != NONE
    forward = np.where(np.append(is_again, False)[forward], lookup(original, forward), forward)
    return np.where(is_again, original, forward), is_again


def _aligned(name: Ints, written: Ints, again: Ints, start: int) -> Ints | int:
    """Find the stretch of forward operators, near `start`, that has the same names."""
    for shift in _SHIFTS:
        stretch = written[max(0, start + shift) :][: len(again)]
        if (
            len(stretch) == len(again) > 0
            and (name[stretch] == name[again]).mean() >= _LEAST_AGREEMENT
        ):
            return stretch
    return NONE
