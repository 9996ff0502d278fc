"""The pace of text generation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.time.generation import Tokens
from nbprof.analysis.time.steps import time_steps
from nbprof.model.columns import sum_by
from nbprof.model.events import Kind
from nbprof.model.intervals import Intervals
from nbprof.model.trace import Trace


@dataclass(frozen=True)
class Inference:
    """Tokens are counted for one sequence, however many a batch has."""

    first_token_ns: int
    token_ns: int | None
    """The median of the later ones."""
    tokens: int
    tokens_per_second: float | None
    """While decoding."""
    kernels_per_token: float | None
    outside_model_share: float | None
    """How much of the host's time for a later token went on picking it, and on other logic."""


def inference_of(trace: Trace, host: HostEvents, tokens: Tokens) -> Inference | None:
    if not len(tokens):
        return None
    events, is_later = trace.events, ~tokens.is_first
    spans = Intervals(tokens.start_ns, tokens.end_ns)
    elapsed_ns = time_steps(trace, host, spans).elapsed_ns
    first_ns = int(np.median(elapsed_ns[tokens.is_first]))
    if not is_later.any():
        return Inference(first_ns, None, len(tokens), None, None, None)
    kernels = sum_by(spans.index_at(host.time_ns[events.is_a(Kind.KERNEL)]), 1, len(spans))
    later, model = (
        spans.take(is_later),
        Intervals.of(events, events.is_a(Kind.MODULE) | host.waiting),
    )
    outside = 1 - model.covered_within(later.start_ns, later.end_ns).sum() / (later.total_ns or 1)
    return Inference(
        first_token_ns=first_ns,
        token_ns=int(np.median(elapsed_ns[is_later])),
        tokens=len(tokens),
        tokens_per_second=float(is_later.sum() * 1e9 / max(elapsed_ns[is_later].sum(), 1)),
        kernels_per_token=float(kernels[is_later].mean()) if kernels.any() else None,
        outside_model_share=float(outside) if len(host.model_calls) else None,
    )
