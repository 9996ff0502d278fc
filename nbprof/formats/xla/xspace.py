"""The planes, lines and events of XLA's profile. The numbers are the fields of `xplane.proto`."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from nbprof.formats.xla.protobuf import Data, Message, fields

_DOUBLE, _SIGNED, _TEXT, _REFERENCE = 2, 4, 5, 7


class Event(NamedTuple):
    name: str
    start_ns: int
    duration_ns: int
    stats: dict[str, Any]


class Space:
    def __init__(self, data: bytes) -> None:
        message = Message(data)
        self.planes = list(map(Plane, message.messages(1)))
        self.warnings = message.texts(3)


class Plane:
    def __init__(self, message: Message) -> None:
        self._message, self.name = message, message.text(2)
        self._kinds = {each.number(1): each.message(2) for each in message.messages(4)}
        self._event_names = {number: each.text(2) for number, each in self._kinds.items()}
        self._stat_names = {each.number(1): each.message(2).text(2) for each in message.messages(5)}
        self.stats = dict(map(self._stat, message.parts(6)))

    def lines(self) -> Iterator[tuple[str, Iterator[Event]]]:
        for line in map(Message, self._message.parts(3)):
            yield line.text(2), self._events(line)

    def shared_stats(self) -> Iterator[tuple[str, Any]]:
        """List those that belong to a kind of event, as a program's HLO does."""
        return (self._stat(each) for kind in self._kinds.values() for each in kind.parts(5))

    def _events(self, line: Message) -> Iterator[Event]:
        base_ns, stat = _signed(line.number(3)), lru_cache(maxsize=1 << 14)(self._stat)
        for data in line.parts(4):
            numbers, stats = {}, []
            for field, value in fields(bytes(data)):
                if field == 4:
                    stats.append(stat(value))
                else:
                    numbers[field] = value
            name = self._event_names.get(numbers.get(1, 0), "")
            offset_ps, duration_ps = _signed(numbers.get(2, 0)), _signed(numbers.get(3, 0))
            start_ns = base_ns + round(offset_ps / 1000)
            yield Event(name, start_ns, round(duration_ps / 1000), dict(stats))

    def _stat(self, data: Data) -> tuple[str, Any]:
        found = dict(fields(data))
        name = self._stat_names.get(found.pop(1, 0), "")
        value: Any
        field, value = next(iter(found.items()), (0, None))
        if field == _DOUBLE:
            value = struct.unpack("<d", bytes(value).ljust(8)[:8])[0]
        elif field == _SIGNED:
            value = _signed(value)
        elif field == _TEXT:
            value = str(value, errors="replace")
        elif field == _REFERENCE:
            value = self._stat_names.get(value, "")
        return name, value


def _signed(value: int) -> int:
    return value - (value >> 63 << 64)
