"""Attention is written out as a product, a softmax and a product."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.core.names import aten, is_named, operators_named
from nbprof.analysis.findings.cost import cost_of_work
from nbprof.analysis.findings.fixes.edits import Fix
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import NONE, lookup
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals

_LEAST_SHARE = 0.10
_BATCHED_PRODUCT = aten("bmm baddbmm")
_FALLBACK = aten("_scaled_dot_product_attention_math")
_SOFTMAX = aten("_softmax")
_OTHER_LAYER = aten("mm addmm convolution")


@dataclass(frozen=True)
class UnfusedAttention(Rule):
    name, label = "unfused-attention", "unfused attention"
    needs_idle_time = False

    count: int
    is_fallback: bool
    """Whether the code asked for fused attention."""

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        events, links, blocks = process.events, process.links, _attention_blocks(process)
        if not len(blocks):
            return None
        forward_ns = lookup(links.operators.start_ns, links.forward)
        is_forward, is_backward = (
            blocks.index_at(t) != NONE for t in (process.host.time_ns, forward_ns)
        )
        is_work = events.on_device if process.on_gpu else events.is_a(Kind.OPERATOR)
        cost = cost_of_work(process, (is_forward | is_backward) & is_work)
        if not cost.reaches(_LEAST_SHARE):
            return None
        fallbacks = Intervals.of(events, operators_named(process.trace, _FALLBACK))
        count = int(process.window.spans.holds(blocks.start_ns).sum())
        return cls(cost, count, bool(fallbacks.holds(blocks.start_ns).mean() > 0.5))

    def describe(self, program: Program) -> Wording:
        model, fix = program.main_model, Fix()
        advice = "Use `torch.nn.functional.scaled_dot_product_attention`."
        if self.is_fallback:
            advice = (
                "`scaled_dot_product_attention` fell back to its plain version: no fused kernel "
                "was enabled that takes these inputs on this device. Check their type and shapes, "
                "the mask, and dropout."
            )
        elif model and model.is_from_transformers:
            advice = 'Load the model with `attn_implementation="sdpa"`, if it has that.'
            maker = program.code.maker_of(model, None, "from_pretrained")
            if "eager" in maker.text:  # Otherwise Transformers has chosen it for want of another.
                arguments = {"attn_implementation": '"sdpa"'}
                fix = maker.with_arguments(maker.calls("from_pretrained")[:1], arguments)
        elif any(each.has_multihead_attention for each in program.facts.models):
            advice = "Call `nn.MultiheadAttention` with `need_weights=False`."
        return Wording(
            "Attention is computed in separate steps",
            f"It ran {self.count:,} times as products and a softmax, which store the whole score "
            "matrix.",
            advice,
            fix,
            brief="in unfused attention",
        )


def _attention_blocks(process: ProcessAnalysis) -> Intervals:
    """Find the host time of each such sequence that has no other layer in between."""
    operators = process.links.operators
    product, softmax, other = (
        is_named(process.trace, operators.name, names) & (operators.rows != NONE)
        for names in (_BATCHED_PRODUCT, _SOFTMAX, _OTHER_LAYER)
    )
    # On the CPU, a batched product can call the plain one for each matrix.
    is_inside_product = (operators.inherit(np.where(product, 1, NONE)) == 1) & ~product
    nodes = np.flatnonzero((product | softmax | other) & ~is_inside_product)
    first, middle, last = nodes[:-2], nodes[1:-1], nodes[2:]
    matches = product[first] & softmax[middle] & product[last]
    matches &= operators.lane[first] == operators.lane[last]
    return Intervals.union(operators.start_ns[first[matches]], operators.end_ns[last[matches]])
