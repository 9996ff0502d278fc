"""The sentences that open a comparison: the ratio, how sure it is, and the figures behind it."""

from __future__ import annotations

import math

from nbprof.analysis.comparison.difference import Difference, Peaks
from nbprof.analysis.comparison.verdict import Estimate
from nbprof.units import duration, percent, rounded, size

_LEAST_CHANGE = math.log(1.05)
_LEAST_MEMORY_CHANGE, _LEAST_MEMORY_BYTES = 0.05, 2**20
_LEAST_CORE_WAIT_SHARE = 0.1
_MEASURES = {
    "total": "the total",
    "after_warmup": "the time without warm-up",
    "step": "the median step",
    "sample": "the time for a sample",
    "token": "the time for a token",
}


def verdict_sentence(difference: Difference, against: str = "before") -> str:
    sentences = (_lead(difference, against), _times(difference), _memory(difference.peaks))
    return " ".join(f"{each[0].upper()}{each[1:]}." for each in sentences if each)


def change_in_words(ratio: float, is_rough: bool = False) -> str:
    """For example "2.00x faster", for a ratio of times."""
    factor = max(ratio, 1 / ratio)
    number = rounded(factor, 2) if is_rough else _factor(factor)
    return f"{number}x {'faster' if ratio < 1 else 'slower'}"


def range_in_words(ratio: float, interval: tuple[float, float]) -> str:
    """For example "1.80x to 2.20x", in the direction in which `change_in_words` gives the ratio."""
    return " to ".join(
        f"{_factor(end)}x" for end in sorted(1 / e if ratio < 1 else e for e in interval)
    )


def _factor(factor: float) -> str:
    return f"{factor:,.{2 if factor < 10 else 1 if factor < 100 else 0}f}"


def _lead(difference: Difference, against: str) -> str:
    deciding = difference.deciding
    ratio, interval, margin = deciding.ratio, deciding.interval, deciding.margin
    if ratio is None or interval is None or margin is None:
        if difference.is_unfinished or not ratio or abs(math.log(ratio)) < _LEAST_CHANGE:
            return f"unclear: {difference.obstacle}"
        change = change_in_words(ratio, is_rough=True)
        return f"about {change} than {against}, but {difference.obstacle}"
    contrast = _contrast(difference)
    if deciding.verdict != "unclear" and not margin.is_timed_once:
        lead = f"{change_in_words(ratio)} than {against} ({range_in_words(ratio, interval)})"
    else:
        is_unclear, is_small = deciding.verdict == "unclear", abs(math.log(ratio)) < _LEAST_CHANGE
        lead = f"about {change_in_words(ratio, is_rough=True)} than {against}"
        lead = f"about as fast as {against}" if is_unclear and is_small else lead
        lead += ", timed once" if margin.is_timed_once else ""
        if is_unclear and not is_small:
            lead += "" if contrast else f", which may be noise{_why_noisy(difference)}"
    return lead + contrast


def _why_noisy(difference: Difference) -> str:
    share = difference.core_wait_share
    waited = f" (a run waited for a core for {percent(share, 1)} of its time)"
    return waited if share >= _LEAST_CORE_WAIT_SHARE else ""


def _contrast(difference: Difference) -> str:
    """Tell of the whole cell, or else of its steps, if that went another way than the verdict."""
    deciding, total, step = difference.deciding, difference.total, difference.step
    if total.ratio and deciding.measure != "total" and _departs(total, deciding):
        subject = {"sample": "for a sample", "token": "for a token"}.get(deciding.measure)
        change = change_in_words(total.ratio, is_rough=True)
        return f" {subject or 'when warmed up'}, but the whole cell is {change}"
    if total.ratio and deciding.measure == "after_warmup" and _overstates(deciding, total):
        return f" when warmed up, and the whole cell is {change_in_words(total.ratio, True)}"
    is_opposed = step and {step.verdict, deciding.verdict} == {"faster", "slower"}
    if step and step.ratio and is_opposed and not difference.steps_differ:
        return f", although the median step is {change_in_words(step.ratio, is_rough=True)}"
    return ""


def _departs(total: Estimate, deciding: Estimate) -> bool:
    if deciding.verdict == "unclear":
        return total.verdict != "unclear"
    change = math.log(total.ratio or 1)
    return (change if deciding.verdict == "faster" else -change) > _LEAST_CHANGE


def _overstates(deciding: Estimate, total: Estimate) -> bool:
    gain, whole = (abs(math.log(each.ratio or 1)) for each in (deciding, total))
    return total.verdict == deciding.verdict != "unclear" and gain - whole > math.log(2)


def _times(difference: Difference) -> str:
    deciding, step = difference.deciding, difference.step
    shown = deciding, difference.total, None if deciding.measure in ("sample", "token") else step
    return "; ".join(
        f"{_MEASURES[each.measure]} went from {duration(round(each.before_ns))} to "
        f"{duration(round(each.after_ns))}"
        for each in {each.measure: each for each in shown if each}.values()
    )


def _memory(peaks: Peaks) -> str:
    before, after = peaks.before_bytes, peaks.after_bytes
    if before is None or after is None:
        return ""
    is_notable = abs(after - before) >= max(_LEAST_MEMORY_CHANGE * before, _LEAST_MEMORY_BYTES)
    if not is_notable:
        return f"peak memory stayed at about {size(after)}"
    return f"peak memory went from {size(before)} to {size(after)}"
