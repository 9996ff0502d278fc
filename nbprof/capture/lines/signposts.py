"""Signposts: named instants with parameters, for the profile and for a site's logging."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from itertools import islice
from typing import Any

from nbprof import clock
from nbprof.model.markers import Signpost

logger = logging.getLogger("nbprof.signpost")

_MOST_SIGNPOSTS = 20_000
_MOST_ITEMS = 100
_DEEPEST = 3
_LONGEST_TEXT = 1000


def log_signpost(category: str, name: str, parameters: object) -> None:
    logger.info("%s %s: %r", category, name, parameters)


class SignpostLog:
    """Times are on nbprof's clock."""

    def __init__(self) -> None:
        self.signposts: list[Signpost] = []
        self.dropped = 0

    def add(self, category: object, name: object, parameters: object) -> None:
        if len(self.signposts) >= _MOST_SIGNPOSTS:
            self.dropped += 1
            return
        copy = _copied({} if parameters is None else parameters, _DEEPEST)
        copy = copy if isinstance(copy, dict) else {"value": copy}
        self.signposts.append(Signpost(clock.now_ns(), str(category), str(name), copy))


def _copied(value: object, depth: int) -> Any:
    """A bounded copy that JSON can hold. A tensor is only named: its repr waits for the GPU."""
    if value is None or type(value) is bool:
        return value
    if isinstance(value, int):
        return int(value) if value.bit_length() < 64 else "<large int>"
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, str):
        return value[:_LONGEST_TEXT].encode(errors="replace").decode()
    if depth and isinstance(value, Mapping):
        items = islice(value.items(), _MOST_ITEMS)
        return {str(_copied(key, 0)): _copied(item, depth - 1) for key, item in items}
    if depth and isinstance(value, list | tuple | set | frozenset):
        return [_copied(item, depth - 1) for item in islice(value, _MOST_ITEMS)]
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == () and depth:
        return _copied(value.item(), 0)  # type: ignore[attr-defined]
    return f"<{type(value).__name__}>"
