"""Repairs for the invalid JSON that Kineto writes: it does not escape the text that it is given."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

_NAME_START = re.compile(r'"name"\s*:\s*"')
_NAME_END = re.compile(r'"(?=\s*,\s*"(?:pid|tid|ph|ts|dur|cat|args)"\s*:|\s*\}\s*\Z)')
_BACKSLASH = re.compile(r'\\(\\|"(?!\s*(?:,\s*"|[}\]])))?')
_NOT_A_VALUE = re.compile(r'(?<=":)\s*+(?:-?(?:inf|nan))?(?=\s*[,}])')
_LENIENT = json.JSONDecoder(strict=False)


def repair_event(source: str) -> str:
    """Escape quotes in the event's name, and backslashes anywhere. Make bad values null."""
    start = _NAME_START.search(source)
    end = start and _NAME_END.search(source, start.end())
    if not (start and end):
        return _escape_backslashes(source)
    name = json.dumps(source[start.end() : end.start()], ensure_ascii=False)
    before, after = source[: start.end() - 1], source[end.end() :]
    return _escape_backslashes(before) + name + _NOT_A_VALUE.sub("null", _escape_backslashes(after))


def parse_metadata(text: str) -> dict[str, Any] | None:
    for attempt in (str, _escape_backslashes):
        try:
            metadata = _LENIENT.decode(attempt(text))
        except (ValueError, RecursionError):
            continue
        return metadata if isinstance(metadata, dict) else None
    return None


def salvage_metadata(text: str, keys: Iterable[str]) -> dict[str, Any]:
    """Read these keys one by one, because users can add metadata that is not valid JSON."""
    metadata = {}
    for key in keys:
        if found := re.search(rf'"{key}"\s*:\s*', text):
            try:
                metadata[key] = _LENIENT.raw_decode(text, found.end())[0]
            except (ValueError, RecursionError):
                continue
    return metadata


def _escape_backslashes(text: str) -> str:
    return _BACKSLASH.sub(lambda found: found[0] if found[1] else "\\\\", text)
