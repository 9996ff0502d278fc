"""Exact conversion of JSON microseconds to integer nanoseconds.

An epoch timestamp with three decimals has 19 digits, which a double cannot hold, so the digits
are parsed as text.
"""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal, DecimalException

import numpy as np
from msgspec import Raw

from nbprof.model.events import Ints

INVALID = np.iinfo(np.int64).min
_LARGEST_NS = 2**62 - 1  # A start plus a duration must fit too.
_LARGEST_US = _LARGEST_NS // 1000
_NS_PER_LAST_DIGIT = np.array([1000, 100, 10, 1])


def to_nanoseconds(numbers: Sequence[Raw]) -> Ints:
    """Convert raw JSON values. One that is not a usable number becomes INVALID."""
    text = b" ".join(numbers) + b" "
    if not numbers or text.translate(None, b"0123456789. "):
        return np.array([_convert_one(number) for number in numbers], np.int64)

    characters = np.frombuffer(text, np.uint8)
    ends, points = (np.flatnonzero(characters == ord(mark)) for mark in " .")
    has_point = np.searchsorted(ends, points)
    decimals = np.zeros(len(numbers), np.int64)
    decimals[has_point] = ends[has_point] - points - 1

    digits = np.fromstring(text.replace(b".", b""), np.int64, sep=" ")  # Saturates on overflow.
    scale = _NS_PER_LAST_DIGIT[decimals.clip(max=3)]
    nanoseconds: Ints = digits * scale
    for row in np.flatnonzero((decimals > 3) | (digits > _LARGEST_NS // scale)).tolist():
        nanoseconds[row] = _convert_one(numbers[row])
    return nanoseconds


def _convert_one(number: Raw) -> int:
    try:
        microseconds = Decimal(bytes(number).strip(b'"').decode("ascii", "replace"))
        if abs(microseconds) <= _LARGEST_US:
            return int((microseconds * 1000).to_integral_value())
    except DecimalException:
        pass
    return INVALID
