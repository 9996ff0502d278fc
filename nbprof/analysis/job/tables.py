"""Adding up the ranks' tables."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import zip_longest
from typing import Any, TypeVar

from nbprof.analysis.attribution import LineRow
from nbprof.analysis.steps import StepRow
from nbprof.model.lines import SourceLine

Row = TypeVar("Row")


def line_identity(line: SourceLine | LineRow) -> Hashable:
    """Engines number their cells separately, so one cell can have several names."""
    return "" if line.file.startswith("In[") else line.file, line.line, line.source


def added_up(tables: Iterable[Iterable[Row]], identity: Callable[[Row], Hashable]) -> list[Row]:
    groups: dict[Hashable, list[Row]] = defaultdict(list)
    for row in (row for table in tables for row in table):
        groups[identity(row)].append(row)
    return [_sum(rows) for rows in groups.values()]


def lines_across(tables: Sequence[list[LineRow]]) -> list[LineRow]:
    # Two cells of one rank can have the same text, and must stay apart.
    keys: dict[int, Hashable] = {}
    for table in tables:
        seen = Counter[Hashable]()
        for line in table:
            seen[identity := line_identity(line)] += 1
            keys[id(line)] = identity, seen[identity]
    lines = added_up(tables, lambda line: keys[id(line)])
    files = list(dict.fromkeys(line.file for line in lines))
    return sorted(lines, key=lambda line: (files.index(line.file), line.line))


def slowest_steps(tables: Iterable[list[StepRow]]) -> list[StepRow]:
    """A job's step lasts as long as it does on its slowest rank."""
    return [
        max(filter(None, rows), key=lambda step: step.elapsed_ns) for rows in zip_longest(*tables)
    ]


def _sum(rows: list[Any]) -> Any:
    sums = {}
    for name in vars(rows[0]):
        if name in ("count", "hits") or name.endswith(("_ns", "_bytes")):
            values = [value for row in rows if (value := getattr(row, name)) is not None]
            sums[name] = sum(values) if values else None
    if isinstance(rows[0], LineRow):
        sums["idle_cause"] = max(rows, key=lambda line: line.idle_ns).idle_cause
    return dataclasses.replace(rows[0], **sums)
