"""Things that happened during a recording, as told by the framework or the user."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Literal, Self, TypeAlias

from nbprof.model.timed import Retiming, Timed, TimeRange

THREAD_MARK_PREFIX = "nbprof thread "
"""Followed by a native id, names the span that marks the recording thread in an XPlane."""

MOST_COMPILES = 10_000
MADE_ANEW = "the function was made anew"
"""The reason of a recompile for which the arguments were not to blame."""

SeenAt: TypeAlias = Literal["loader", "model", "embedding", "generate", "speculation"]
"""The last is a call of `generate()` in which a pass can give several tokens."""


@dataclass(frozen=True)
class Compile(Timed):
    function: str
    start_ns: int
    duration_ns: int
    recompile: bool
    reason: str | None
    """The guard that failed, or else why compiling failed or the graph broke."""
    graph_breaks: tuple[str, ...] = ()

    def retimed(self, new_time: Retiming) -> Self:
        start_ns, end_ns = new_time(self.start_ns), new_time(self.start_ns + self.duration_ns)
        return replace(self, start_ns=int(start_ns), duration_ns=int(end_ns - start_ns))

    def during(self, time_range: TimeRange) -> Self | None:
        part = self.retimed(time_range.clip)
        return part if part.duration_ns else None


@dataclass(frozen=True)
class Marker(Timed):
    """An instant."""

    time_ns: int

    def retimed(self, new_time: Retiming) -> Self:
        return replace(self, time_ns=new_time(self.time_ns))

    def during(self, time_range: TimeRange) -> Self | None:
        return self if time_range.holds(self.time_ns) else None


@dataclass(frozen=True)
class StepMark(Marker):
    """The end of a step."""

    kind: str | None = None
    samples: int | None = None
    tokens: int | None = None

    def during(self, time_range: TimeRange) -> Self | None:
        return self if time_range.start_ns < self.time_ns <= time_range.end_ns else None


@dataclass(frozen=True)
class BatchSize(Marker):
    """A batch that a DataLoader delivered, or that a module or `generate()` was given."""

    seen_at: SeenAt
    source: int
    """Tells one module, or one epoch of one loader, from another."""
    samples: int | None = None
    """0 for the fetch that found the epoch over."""
    tokens: int | None = None
    padding: int | None = None
    """How many of the tokens were padding."""
    elements: int | None = None
    """Of its first tensor."""
    rows: int | None = None
    """That tensor's first dimension, which may or may not count samples."""


@dataclass(frozen=True)
class StepSigns(Timed):
    """What the step counter was given live, in order: see `nbprof.steps.Sign`."""

    time_ns: tuple[int, ...] = ()
    sign: tuple[int, ...] = ()
    source: tuple[int, ...] = ()

    def rows(self) -> list[tuple[int, int, int]]:
        return list(zip(self.time_ns, self.sign, self.source, strict=False))

    def retimed(self, new_time: Retiming) -> Self:
        return replace(self, time_ns=tuple(map(new_time, self.time_ns)))

    def during(self, time_range: TimeRange) -> Self:
        """Keep the earlier signs too, at the range's start. They tell how the updates group."""
        count = bisect_right(self.time_ns, time_range.end_ns)
        kept = type(self)(self.time_ns[:count], self.sign[:count], self.source[:count])
        return kept.retimed(time_range.clip)


@dataclass(frozen=True)
class Signpost(Marker):
    category: str
    name: str
    parameters: Mapping[str, Any]
    """Only what JSON can hold."""


class TensorRole(IntEnum):
    WEIGHT = 0
    """A parameter or a buffer."""
    GRADIENT = 1
    OPTIMIZER_STATE = 2
