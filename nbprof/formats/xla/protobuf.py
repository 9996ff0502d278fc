"""Reading the fields of a protobuf message by their numbers, with no schema."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TypeAlias

Data: TypeAlias = bytes | memoryview

DAMAGED = (LookupError, TypeError, ValueError, OverflowError)
"""What reading a damaged message raises."""

_VARINT, _LENGTH_PREFIXED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LONGEST_VARINT_BITS = 70


class Message:
    def __init__(self, data: Data) -> None:
        self._fields: dict[int, list[Any]] = defaultdict(list)
        for number, value in fields(memoryview(data)):
            self._fields[number].append(value)

    def number(self, field: int) -> int:
        return int(next(iter(self._fields[field]), 0))

    def numbers(self, field: int) -> Iterator[int]:
        """Read a packed list."""
        for packed in self._fields[field]:
            position = 0
            while position < len(packed):
                value, position = _varint(packed, position)
                yield value

    def texts(self, field: int) -> list[str]:
        return [str(each, errors="replace") for each in self._fields[field]]

    def text(self, field: int) -> str:
        return next(iter(self.texts(field)), "")

    def parts(self, field: int) -> list[memoryview]:
        return self._fields[field]

    def messages(self, field: int) -> list[Message]:
        return list(map(Message, self._fields[field]))

    def message(self, field: int) -> Message:
        return Message(next(iter(self._fields[field]), b""))


def fields(data: Data) -> Iterator[tuple[int, Any]]:
    """Give each field's number, and its value as an unsigned integer or as a slice of the data."""
    position, end = 0, len(data)
    while position < end:
        # Most keys and values are one byte each, and a call for each would double the time.
        key, value = data[position], data[position + 1]
        if (key | value) < 0x80:
            after_key, position = position + 1, position + 2
        else:
            key, after_key = _varint(data, position)
            is_fixed = key & 7 in _FIXED_BYTES
            value, position = (0, after_key) if is_fixed else _varint(data, after_key)
        if key & 7 == _VARINT:
            yield key >> 3, value
            continue
        if key & 7 != _LENGTH_PREFIXED:
            value, position = _FIXED_BYTES[key & 7], after_key
        if position + value > end:
            raise ValueError("a field runs past the end of its message")
        yield key >> 3, data[position : position + value]
        position += value


def _varint(data: Data, position: int) -> tuple[int, int]:
    """Read an integer, and give the position after it."""
    value = 0
    for shift in range(0, _LONGEST_VARINT_BITS, 7):
        byte, position = data[position], position + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise ValueError("an integer is too long")
