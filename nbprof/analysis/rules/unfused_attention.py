"""Attention is written out as a product, a softmax and a product."""

import re

import numpy as np

from nbprof.analysis.evidence import Diagnosis, Evidence
from nbprof.analysis.names import named
from nbprof.analysis.rules.wording import share_of_time
from nbprof.analysis.trees import lookup
from nbprof.model.events import NONE, Kind, Mask
from nbprof.model.intervals import Intervals

_LEAST_SHARE = 0.10
_BATCHED_PRODUCT = re.compile(r"^aten::(badd)?bmm$")
_SOFTMAX = re.compile(r"^aten::_softmax$")
_OTHER_LAYER = re.compile(r"^aten::(mm|addmm|convolution)$")


def check(evidence: Evidence) -> Diagnosis | None:
    events, blocks = evidence.trace.events, _attention_blocks(evidence)
    if not len(blocks):
        return None
    forward_ns = lookup(events.start_ns, evidence.links.forward)
    belongs = (blocks.index_at(evidence.host.time_ns) != NONE) | (
        blocks.index_at(forward_ns) != NONE
    )
    is_work = events.on_device if evidence.on_gpu else events.kind == Kind.OPERATOR
    stake = evidence.work_stake(belongs & is_work)
    if not stake.reaches(_LEAST_SHARE):
        return None
    return Diagnosis(
        "unfused-attention",
        stake,
        f"Attention ran {len(blocks):,} times as separate products and a softmax, which store the "
        f"whole score matrix. That took {share_of_time(evidence, stake)}.",
        "Use torch.nn.functional.scaled_dot_product_attention. In nn.MultiheadAttention pass "
        'need_weights=False; in Transformers, attn_implementation="sdpa".',
        brief="unfused attention",
        hint="try scaled_dot_product_attention",
        is_device_work=True,
    )


def _attention_blocks(evidence: Evidence) -> Intervals:
    """The host time of each such sequence, with no other layer in between."""
    trace, rows = evidence.trace, evidence.links.operators.rows
    product, softmax, other = (
        named(trace, Kind.OPERATOR, pattern)[rows]
        for pattern in (_BATCHED_PRODUCT, _SOFTMAX, _OTHER_LAYER)
    )
    is_top = ~_inside(evidence, product)
    nodes = np.flatnonzero((product | softmax | other) & is_top)  # By thread, then time.
    first, middle, last = nodes[:-2], nodes[1:-1], nodes[2:]
    matches = product[first] & softmax[middle] & product[last]
    matches &= trace.events.lane[rows[first]] == trace.events.lane[rows[last]]
    return Intervals.union(
        trace.events.start_ns[rows[first[matches]]], trace.events.end_ns[rows[last[matches]]]
    )


def _inside(evidence: Evidence, outer: Mask) -> Mask:
    """On the CPU, a batched product can call the plain one for each matrix."""
    operators = evidence.links.operators
    inside: Mask = (operators.inherit(np.where(outer, 1, NONE)) == 1) & ~outer
    return inside
