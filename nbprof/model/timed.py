"""Shifting and cutting whatever holds times. Nothing here imports numpy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

Retiming: TypeAlias = Callable[[Any], Any]
"""Gives the new time for an old one, or the new times for an array of them."""


@dataclass(frozen=True)
class TimeRange:
    """A range of time. Its methods take single times or arrays."""

    start_ns: int
    end_ns: int
    holds_end: bool = False
    """True only at the end of a recording. Elsewhere that instant belongs to the next range."""

    def holds(self, time_ns: Any) -> Any:
        return (time_ns >= self.start_ns) & (time_ns < self.end_ns + self.holds_end)

    def overlaps(self, start_ns: Any, end_ns: Any) -> Any:
        runs_in = (start_ns < self.start_ns) & (end_ns > self.start_ns)
        return self.holds(start_ns) | (runs_in & (self.end_ns > self.start_ns))

    def shifted(self, offset_ns: int) -> TimeRange:
        return replace(self, start_ns=self.start_ns + offset_ns, end_ns=self.end_ns + offset_ns)

    def clip(self, time_ns: Any) -> Any:
        if isinstance(time_ns, int):
            return min(max(time_ns, self.start_ns), self.end_ns)
        return time_ns.clip(self.start_ns, self.end_ns)


class Timed:
    """Base of dataclasses that hold times.

    By default, each method applies to every field that is itself Timed or is a tuple of such. A
    class with times of its own overrides `retimed` and `during`.
    """

    def retimed(self, new_time: Retiming) -> Self:
        return self._with_each_part(lambda part: part.retimed(new_time))

    def during(self, time_range: TimeRange) -> Self | None:
        """Keep what lies in the range, cut at its edges. Return None if nothing does."""
        return self._with_each_part(lambda part: part.during(time_range))

    def shifted(self, offset_ns: int) -> Self:
        return self.retimed(lambda time_ns: time_ns + offset_ns)

    def clipped(self, start_ns: int, end_ns: int) -> Self:
        """Move the times that lie outside the range to its edges."""
        return self.retimed(TimeRange(start_ns, end_ns).clip)

    def _with_each_part(self, change: Callable[[Timed], Timed | None]) -> Self:
        changes: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, Timed):
                changes[name] = change(value)
            elif isinstance(value, tuple) and value and isinstance(value[0], Timed):
                changes[name] = tuple(filter(None, map(change, value)))
        return replace(self, **changes)  # type: ignore[type-var]
