"""Samples and tokens a second."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median_high
from typing import Literal, TypeAlias

from nbprof.analysis.time.steps import StepRow

Item: TypeAlias = Literal["samples", "tokens"]


@dataclass(frozen=True)
class Throughput:
    """The figures of the steady steps. One that is not known is None."""

    samples_per_second: float | None = None
    tokens_per_second: float | None = None
    """Padding included. In generation, the new tokens of the whole batch."""
    batch_size: int | None = None
    padding_share: float | None = None


def throughput_of(steps: Sequence[StepRow], is_cut: bool) -> Throughput:
    steady = [step for step in steps if step.steady]
    samples_per_second = _rate(steady, "samples")
    if any(step.kind == "decode" for step in steady):  # A sample is a prefill and all its tokens.
        samples_per_second = None if is_cut else _rate(steps, "samples") or None
    batch_sizes = [step.size.batch_size for step in steady if step.size.batch_size]
    return Throughput(
        samples_per_second,
        tokens_per_second=_rate(steady, "tokens"),
        batch_size=median_high(batch_sizes) if _are_most(batch_sizes, steady) else None,
        padding_share=_padding_share(steady),
    )


def counted_steps(steps: Sequence[StepRow], item: Item) -> list[StepRow]:
    """List the steps whose count is known, or none unless that is most of them."""
    known = [step for step in steps if getattr(step, item) is not None]
    return known if _are_most(known, steps) else []


def _are_most(some: Sequence[object], steps: Sequence[StepRow]) -> bool:
    return 2 * len(some) > len(steps)


def _rate(steps: Sequence[StepRow], item: Item) -> float | None:
    known = counted_steps(steps, item)
    time_ns = sum(step.elapsed_ns for step in known)
    return sum(getattr(step, item) for step in known) * 1e9 / time_ns if time_ns else None


def _padding_share(steps: Sequence[StepRow]) -> float | None:
    known = [(s.tokens, s.size.padding_share) for s in steps if s.size.padding_share is not None]
    if not _are_most(known, steps):
        return None
    return fmean([share for _, share in known], [tokens or 1 for tokens, _ in known])
