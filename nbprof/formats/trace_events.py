"""Streaming a trace-event JSON document, a batch of events at a time.

The fast path cuts the stream between two events and hands the piece to msgspec. A cut in the
wrong place cannot decode, so a piece that does decode was cut correctly. What fails goes, one
event at a time, through a slower path that mends the invalid JSON that Kineto can write.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import IO, Any, Generic, TypeVar

import msgspec

from nbprof.errors import FormatError

Event = TypeVar("Event")

_BLOCK_BYTES = 1 << 20
_LARGEST_PART_BYTES = 64 << 20
"""Of one event, and of the metadata on either side of the events."""

_ARRAY_DOCUMENT = re.compile(rb"\s*\[")
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_LAST_GAP = re.compile(rb'.*\}\s*(,)\s*\{\s*"', re.DOTALL)
_SEPARATORS = re.compile(r"[\s,]*")
_NEXT_EVENT = re.compile(r'\}(?=\s*,\s*\{\s*"(?:ph|name)"|\s*\]\s*(?:,\s*"\w+"\s*:|\}?\s*\Z))')
_NAME = re.compile(r'("name":\s*)"(.*?)"(?=\s*,\s*"(?:pid|ph|ts)")', re.DOTALL)
_BACKSLASH = re.compile(r'\\(\\|")?')


class TraceEventReader(Generic[Event]):
    """Iterate for lists of events. `metadata` and the losses are known once that has finished."""

    def __init__(self, stream: IO[bytes], event_type: type[Event]) -> None:
        self.metadata: dict[str, Any] = {}
        self.unreadable_events = 0
        self.cut_off = False
        self._stream = stream
        self._decode = msgspec.json.Decoder(list[event_type]).decode  # type: ignore[valid-type]
        # Floats stay text, so that encoding an event again keeps every digit.
        self._scan = json.JSONDecoder(strict=False, parse_float=msgspec.Raw).raw_decode
        self._after_events: bytes | None = None

    def __iter__(self) -> Iterator[list[Event]]:
        before_events, pending = self._find_events()
        while self._after_events is None:
            block = self._read(pending)
            events, pending = self._take_events(pending + block, final=not block)
            yield events
            if not block and self._after_events is None:
                self.cut_off = True
                self._after_events = b"}"
        while block := self._read(self._after_events):
            self._after_events += block
        if before_events.strip() != b"[":
            self._read_metadata(before_events + b"]", self._after_events)

    def _read(self, pending: bytes) -> bytes:
        if len(pending) > _LARGEST_PART_BYTES:
            raise FormatError(f"it has no readable trace event in {len(pending) >> 20} MB")
        try:
            # Growing with what is pending keeps the retries on a huge event linear.
            return self._stream.read(max(_BLOCK_BYTES, len(pending)))
        except EOFError:  # A gzip file that was cut off.
            self.cut_off = True
            return b""

    def _find_events(self) -> tuple[bytes, bytes]:
        text = b""
        while block := self._read(text):
            text = (text + block).removeprefix(b"\xef\xbb\xbf")
            if found := _ARRAY_DOCUMENT.match(text) or _EVENTS_KEY.search(text):
                return text[: found.end()], text[found.end() :]
            if text.lstrip()[:1] not in (b"{", b""):
                raise FormatError("it is not JSON")
        raise FormatError('it has no "traceEvents"' if text.strip() else "it is empty")

    def _take_events(self, text: bytes, final: bool) -> tuple[list[Event], bytes]:
        """Decode the whole events at the start of `text`, and return what is left over."""
        if not final and (gap := _LAST_GAP.match(text)):
            try:
                return self._decode(b"[%b]" % text[: gap.start(1)]), text[gap.end(1) :]
            except (ValueError, RecursionError):
                pass
        events, rest = self._take_one_by_one(text.decode(errors="surrogateescape"), final)
        return events, rest.encode(errors="surrogateescape")

    def _take_one_by_one(self, text: str, final: bool) -> tuple[list[Event], str]:
        events: list[Event] = []
        position = 0
        while (position := _skip_separators(text, position)) < len(text):
            if text[position] == "]":
                self._after_events = text[position + 1 :].encode(errors="surrogateescape")
                return events, ""
            try:
                end = self._scan(text, position)[1]
                source = text[position:end]
            except (ValueError, RecursionError):
                boundary = _NEXT_EVENT.search(text, position)
                if boundary is None or (not final and len(text) - boundary.end() < 64):
                    break  # Perhaps only incomplete: wait for the next block.
                end = boundary.end()
                source = _mend_event(text[position:end])
            try:
                events += self._decode_loosely(source)
            except (ValueError, RecursionError):
                self.unreadable_events += 1
            position = end
        return events, text[position:]

    def _decode_loosely(self, source: str) -> list[Event]:
        """Decode one event that may hold control characters, or bytes that are not UTF-8."""
        source = source.encode(errors="surrogateescape").decode(errors="replace")
        return self._decode(msgspec.json.encode([self._scan(source)[0]]))

    def _read_metadata(self, head: bytes, tail: bytes) -> None:
        for document in (head + tail, head + b"}"):
            text = document.decode(errors="replace")
            for attempt in (text, _escape_backslashes(text)):
                try:
                    self.metadata = json.loads(attempt, strict=False)
                    return
                except (ValueError, RecursionError):
                    continue
        # Users can add metadata that is not JSON. The clock must survive that.
        if base := re.search(rb'"baseTimeNanoseconds"\s*:\s*(\d{1,19})', head + tail):
            self.metadata = {"baseTimeNanoseconds": int(base[1])}


def _skip_separators(text: str, position: int) -> int:
    separators = _SEPARATORS.match(text, position)
    return separators.end() if separators else position


def _mend_event(source: str) -> str:
    """Escape what Kineto writes raw: quotes in a name, and backslashes anywhere."""
    name = _NAME.search(source)
    if name is None:
        return _escape_backslashes(source)
    before, after = source[: name.end(1)], source[name.end() :]
    escaped_name = json.dumps(name[2], ensure_ascii=False)
    return _escape_backslashes(before) + escaped_name + _escape_backslashes(after)


def _escape_backslashes(text: str) -> str:
    return _BACKSLASH.sub(lambda found: found[0] if found[1] else "\\\\", text)
