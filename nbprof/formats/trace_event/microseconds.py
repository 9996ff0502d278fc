"""Exact conversion of JSON microseconds to integer nanoseconds.

An epoch timestamp with three decimals has 19 digits, which a double cannot hold, so the digits
are parsed as text.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from decimal import Decimal, DecimalException
from typing import Any

import numpy as np
from msgspec import Raw

from nbprof.formats.building.batches import packed
from nbprof.model.columns import Ints

INVALID = np.iinfo(np.int64).min
_LARGEST_NS = 2**62 - 1  # A start plus a duration must fit too.
_LARGEST_US = _LARGEST_NS // 1000
_EXACT_IN_A_DOUBLE_NS = 2**46
_POWERS_OF_TEN = 10 ** np.arange(19, dtype=np.int64)


def to_nanoseconds(numbers: Sequence[Raw]) -> Ints:
    """Convert raw JSON values. One that is not a usable number becomes INVALID."""
    text = b" ".join(numbers) + b" "
    if not numbers or text.translate(None, b"0123456789. "):
        return np.array([_convert_one(number) for number in numbers], np.int64)

    digits = np.fromstring(text.replace(b".", b""), np.int64, sep=" ")  # Saturates on overflow.
    # Usually the numbers have one length and three decimals, so their digits are nanoseconds.
    count, width = len(numbers), len(numbers[0]) + 1
    marks = text[width - 5 :: width] + text[width - 1 :: width]
    if marks == b"." * count + b" " * count and digits.max() <= _LARGEST_US * 1000:
        return digits

    characters = np.frombuffer(text, np.uint8)
    ends, points = (np.flatnonzero(characters == ord(mark)) for mark in " .")
    has_point = slice(None) if len(points) == len(ends) else np.searchsorted(ends, points)
    decimals = np.zeros(len(numbers), np.int64)
    decimals[has_point] = ends[has_point] - points - 1

    scale = _POWERS_OF_TEN[(3 - decimals).clip(0)]
    nanoseconds: Ints = digits * scale
    if len(fine := np.flatnonzero(decimals > 3)):
        nanoseconds[fine] = _rounded(
            digits[fine], _POWERS_OF_TEN[(decimals[fine] - 3).clip(max=18)]
        )
    for row in np.flatnonzero((decimals > 21) | (digits > _LARGEST_NS // scale)).tolist():
        nanoseconds[row] = _convert_one(numbers[row])
    return nanoseconds


def durations_to_nanoseconds(values: Sequence[Any]) -> Ints:
    """Convert decoded JSON values, using doubles wherever that cannot change the result."""
    try:
        scaled = packed(values, "d").clip(-1, _LARGEST_US) * 1000
    except (struct.error, OverflowError):
        scaled = np.full(len(values), np.nan)
    nearest = np.rint(scaled)
    is_clear = (np.abs(scaled - nearest) < 0.4) & (scaled >= 0) & (scaled < _EXACT_IN_A_DOUBLE_NS)
    nanoseconds: Ints = np.where(is_clear, nearest, 0).astype(np.int64)
    for row in np.flatnonzero(~is_clear).tolist():
        nanoseconds[row] = _convert_one(ascii(values[row]).strip("'").encode())
    return nanoseconds


def _rounded(dividend: Ints, divisor: Ints) -> Ints:
    """The nearest whole quotient, with ties going to the even one."""
    quotient, remainder = np.divmod(dividend, divisor)
    rounded: Ints = quotient + (2 * remainder + quotient % 2 > divisor)
    return rounded


def _convert_one(number: Raw | bytes) -> int:
    try:
        microseconds = Decimal(bytes(number).strip(b'"').decode("ascii", "replace"))
        if abs(microseconds) <= _LARGEST_US:
            return int((microseconds * 1000).to_integral_value())
    except DecimalException:
        pass
    return INVALID
