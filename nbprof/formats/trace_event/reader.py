"""Streaming a trace-event JSON document, a batch of events at a time.

The fast path cuts the stream between two events and hands the piece to msgspec. A cut in the
wrong place cannot decode, so a piece that does decode was cut correctly. What fails goes, one
event at a time, through a slower path that mends the invalid JSON that Kineto can write.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from functools import cache, reduce
from operator import or_
from typing import Any, Generic, TypeVar

import msgspec

from nbprof.errors import FormatError
from nbprof.formats.io import limits
from nbprof.formats.trace_event.repair import parse_metadata, repair_event, salvage_metadata

ABSENT = msgspec.Raw(b"null")
_SPAN = "X"
_FLOW_PHASES = "stf"
# Instants, metadata, counters, and the rarer phases that hold no work of a thread or stream.
_OTHER_PHASES = "iIMCbneSTpFPNODVvRc()"

_BATCH_BYTES = 1 << 16
"""Small enough for the decoded events to stay in the CPU's cache."""

_ARRAY_DOCUMENT = re.compile(rb"\s*\[")
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')

_EVENT_START = r'\{\s*"(?:ph|name|args|cat|ts|dur|pid|tid|id|bp|s)"\s*:'
_GAP = re.compile(rb"\}\s*(,)\s*" + _EVENT_START.encode())
_GAP_SEARCH_BYTES = (1 << 10, 1 << 17)
_EVENT_END = re.compile(
    rf'\}}(?=\s*+(?:,\s*+)?{_EVENT_START}|[\s,]*+\]\s*+(?:,\s*+"\w+"\s*:|\}}?\s*+\Z))'
)
_LOOKAHEAD_CHARACTERS = 64
_FIRST_WINDOW_CHARACTERS = 1 << 11
_SEPARATORS = re.compile(r"[\s,]*")
_PHASE = re.compile(r'"ph"\s*:')


class BaseEvent(msgspec.Struct, gc=False):
    """The fields of every trace event. Each dialect adds the `args` that it reads."""

    cat: str = ""
    name: str = ""
    pid: int | str = ""
    tid: int | str = ""
    ts: msgspec.Raw = ABSENT
    dur: Any = None
    """Short enough for a double, unlike `ts`."""


Event = TypeVar("Event", bound=BaseEvent)


@cache
def _phase_types(span_type: Any, other_type: Any, with_flows: bool) -> tuple[Any, ...]:
    """Make a type for each phase, the span's first. Flows, a third of a file, need no fields."""
    bases = {_SPAN: (span_type,)} | dict.fromkeys(_OTHER_PHASES, (other_type,))
    flows = dict.fromkeys(_FLOW_PHASES, (other_type,) if with_flows else ())
    return tuple(
        msgspec.defstruct("Event", [], bases=base, tag_field="ph", tag=phase, gc=False)
        for phase, base in (bases | flows).items()
    )


class TraceEventReader(Generic[Event]):
    """Yields batches of (spans, other events). A batch is valid only until the next is read.

    `metadata` and the counts are complete once iteration ends.
    """

    def __init__(
        self,
        blocks: Iterable[bytes],
        event_type: type[Event],
        vital_keys: Iterable[str] = (),
        other_type: type[BaseEvent] | None = None,
        with_flows: bool = False,
    ) -> None:
        """`vital_keys` are looked for one by one if the metadata is not valid as a whole."""
        self.metadata: dict[str, Any] = {}
        self.event_count = 0
        self.unreadable_events = 0
        self.cut_off = False
        self._blocks = (
            b[i : i + _BATCH_BYTES] for b in blocks for i in range(0, len(b), _BATCH_BYTES)
        )
        self._vital_keys = vital_keys
        phase_types = _phase_types(event_type, other_type or event_type, with_flows)
        self._span_type, *other_types = phase_types
        self._other_types = {each for each in other_types if issubclass(each, BaseEvent)}
        batch_type: Any = list[reduce(or_, phase_types)]  # type: ignore[misc]
        self._decode = msgspec.json.Decoder(batch_type, strict=False).decode  # 7.0 is an id too.
        # Slower, but it reads a number such as 1e999 as infinity instead of refusing the event.
        self._decode_any = msgspec.json.Decoder(batch_type, strict=False, float_hook=float).decode
        # Floats stay text, so that encoding an event again keeps every digit.
        self._scanner = json.JSONDecoder(strict=False, parse_float=msgspec.Raw)
        self._after_events: bytes | None = None

    def __iter__(self) -> Iterator[tuple[list[Event], list[Any]]]:
        before_events, pending = self._find_events()
        while self._after_events is None:
            more = self._read(pending)
            events, pending = self._take_events(pending + more, final=not more)
            self.event_count += len(events)
            limits.check_event_count(self.event_count + self.unreadable_events)
            spans, others = self._split(events)
            del events
            yield spans, others
            spans.clear()  # The next batch then reuses memory that is in the CPU's cache.
            if not more and self._after_events is None:
                self.cut_off = True
                self._after_events = b"}"
        while more := self._read(self._after_events):
            self._after_events += more
        self._read_metadata(before_events, self._after_events)

    def _split(self, events: list[Event]) -> tuple[list[Event], list[Event]]:
        span_type, other_types = self._span_type, self._other_types
        spans = [event for event in events if type(event) is span_type]
        if other_types.isdisjoint(map(type, events)):
            return spans, []
        return spans, [event for event in events if type(event) in other_types]

    def _read(self, pending: bytes) -> bytes:
        """Read at least as much as is pending, so that retries on a huge value take linear time."""
        if len(pending) > limits.LARGEST_JSON_VALUE_BYTES:
            size_mb = limits.LARGEST_JSON_VALUE_BYTES >> 20
            raise FormatError(f"it runs for over {size_mb} MB, the limit, without a trace event")
        blocks, size = [], 0
        for block in self._blocks:
            blocks.append(block)
            size += len(block)
            if size >= min(len(pending), limits.LARGEST_JSON_VALUE_BYTES - len(pending)):
                break
        return b"".join(blocks)

    def _find_events(self) -> tuple[bytes, bytes]:
        text = b""
        while more := self._read(text):
            text += more
            if found := _ARRAY_DOCUMENT.match(text) or _EVENTS_KEY.search(text):
                return text[: found.end()], text[found.end() :]
        if not text.strip():
            raise FormatError("it is empty")
        if not text.rstrip().endswith(b"}") or text.count(b"{") > text.count(b"}"):
            raise FormatError('it was cut off before any "traceEvents", or is not a trace')
        raise FormatError('it is JSON but not a trace: it has no "traceEvents" list')

    def _take_events(self, text: bytes, final: bool) -> tuple[list[Event], bytes]:
        """Decode the whole events at the start of `text`, and return what is left over."""
        events: list[Event] = []
        if comma := _last_gap(text):
            try:
                events = self._decode(b"".join((b"[", memoryview(text)[:comma], b"]")))
            except (ValueError, RecursionError):
                pass
            else:
                text = text[comma + 1 :]
                if not final:
                    return events, text
        rest = self._take_one_by_one(text.decode(errors="surrogateescape"), final, events)
        return events, rest.encode(errors="surrogateescape")

    def _take_one_by_one(self, text: str, final: bool, events: list[Event]) -> str:
        position = 0
        while (position := _skip_separators(text, position)) < len(text):
            if text[position] == "]":
                self._after_events = text[position + 1 :].encode(errors="surrogateescape")
                return ""
            if (end := self._end_of_valid_value(text, position)) is not None:
                source = text[position:end]
            elif found := _EVENT_END.search(text, position):
                end = found.end()
                if not final and len(text) - end < _LOOKAHEAD_CHARACTERS:
                    break  # What follows decides whether the event really ends here.
                source = repair_event(text[position:end])
            else:
                break
            try:
                events += self._decode_loosely(source)
            except (ValueError, RecursionError):
                self.unreadable_events += max(1, len(_PHASE.findall(text, position, end)))
            position = end
        if final:  # The last of these is the one that was cut.
            self.unreadable_events += len(_PHASE.findall(text, position)[1:])
        return text[position:]

    def _end_of_valid_value(self, text: str, position: int) -> int | None:
        # A JSON error counts the lines before it, so the scanner gets little more than it needs.
        window = _FIRST_WINDOW_CHARACTERS
        while True:
            piece = text[position : position + window]
            try:
                return position + self._scanner.raw_decode(piece)[1]
            except RecursionError:
                raise FormatError(
                    f"it nests over {limits.DEEPEST_JSON} levels deep, which is the limit"
                ) from None
            except json.JSONDecodeError as error:
                near_the_end = error.pos > window - _LOOKAHEAD_CHARACTERS
                ran_out = near_the_end or error.msg.startswith("Unterminated")
                if len(piece) < window or not ran_out:
                    return None
            except ValueError:  # An integer of thousands of digits.
                return None
            window *= 8

    def _decode_loosely(self, source: str) -> list[Event]:
        """Decode one event that may hold control characters, or bytes that are not UTF-8."""
        source = source.encode(errors="surrogateescape").decode(errors="replace")
        try:
            events: list[Event] = self._decode(f"[{source}]")
        except ValueError:
            value = self._scanner.decode(source)
            # XLA ends its list with an empty object.
            events = [] if value == {} else self._decode_any(msgspec.json.encode([value]))
        return events

    def _read_metadata(self, head: bytes, tail: bytes) -> None:
        text = (head + b"]" + tail).decode(errors="replace")
        is_array = head.strip() == b"["
        metadata = None if is_array else parse_metadata(text)
        if metadata is None:
            # A second document, or events behind a stray bracket.
            self.unreadable_events += len(_PHASE.findall(text, len(head)))
            self.cut_off |= not is_array and not tail.rstrip(b"\0\x1a \t\r\n").endswith(b"}")
            metadata = salvage_metadata(text, self._vital_keys)
        self.metadata = metadata


def _last_gap(text: bytes) -> int | None:
    """Find the last comma that seems to separate two events."""
    for size in _GAP_SEARCH_BYTES:
        if gaps := list(_GAP.finditer(text, max(0, len(text) - size))):
            return gaps[-1].start(1)
    return None


def _skip_separators(text: str, position: int) -> int:
    separators = _SEPARATORS.match(text, position)
    return separators.end() if separators else position
