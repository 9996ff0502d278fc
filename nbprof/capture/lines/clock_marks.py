"""Marks in a framework's trace that tie its clock to nbprof's.

Each mark is a tiny span in which nbprof reads its own clock, so the trace holds the same instant
on both. That needs no knowledge of the framework's clock, and no reading of the system's.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from nbprof import clock

MARK_PREFIX = "nbprof clock "
SPANS_PER_MARK = 4
"""The first is slow, and any can be preempted. The shortest of them is used."""

_PERIOD_NS = 100_000_000


class ClockMarks:
    def __init__(self, span: Callable[[str], AbstractContextManager[Any]], stretches: bool) -> None:
        """`span` makes a named span in the framework's trace.

        `stretches` is whether a step of the system clock is spread evenly over that trace.
        """
        self.stretches = stretches
        self.readings_ns: dict[str, int] = {}
        """By the name of each span, in order, nbprof's clock inside it."""
        self._span = span
        self._due_ns = 0

    def add(self) -> None:
        now_ns, readings_ns = clock.now_ns, self.readings_ns
        for _ in range(SPANS_PER_MARK):
            name = f"{MARK_PREFIX}{len(readings_ns)}"
            with self._span(name):
                reading_ns = now_ns()
            readings_ns[name] = reading_ns
        self._due_ns = reading_ns + _PERIOD_NS

    def add_if_due(self) -> None:
        if clock.now_ns() >= self._due_ns:
            self.add()
