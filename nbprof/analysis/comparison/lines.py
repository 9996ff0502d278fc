"""Pairing two runs' lines by their text, because edits move lines and each run renumbers a cell."""

from __future__ import annotations

import difflib
import re
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from nbprof.analysis.comparison.run_tables import LineTimes
from nbprof.model.lines import WITHHELD

Status: TypeAlias = Literal["kept", "new", "removed", "newly run", "did not run", "compiled"]

_LEAST_SIMILARITY = 0.5
"""The share of their words that a line and its edited form have in common."""
_REACH = 5
"""An edited line is looked for among this many unpaired lines on each side of its place."""


class RunLines(NamedTuple):
    lines: Sequence[LineTimes]
    cells: Mapping[str, tuple[str, ...]]
    units: int
    """What to divide the times by."""


@dataclass(frozen=True)
class LineChange:
    """One line's times in both runs. Its place is None for a run in which it did not run."""

    file: str | None
    line: int | None
    source: str | None
    before_file: str | None
    before_line: int | None
    before_source: str | None
    before_cpu_ns: int
    after_cpu_ns: int
    before_gpu_ns: int
    after_gpu_ns: int
    saved_ns: int
    """The fall in its own part of the elapsed time."""
    status: Status


def line_changes(before: RunLines, after: RunLines) -> list[LineChange]:
    """Pair the lines within each function."""
    counts = before.units, after.units
    files = {each.line.file for each in before.lines} & {each.line.file for each in after.lines}
    old, new = (_Functions(run, files) for run in (before, after))
    changes = []
    for key in {**new.lines, **old.lines}:
        earlier, later = old.lines.get(key, []), new.lines.get(key, [])
        is_compiled = any(each.is_compiled for each in (*earlier, *later))
        for first, second in _pairs(earlier, later, old.texts.get(key), new.texts.get(key)):
            status: Status = "kept"
            if first and not second:
                status = "removed" if _is_absent(first, new.texts.get(key)) else "did not run"
            elif second and not first:
                status = "new" if _is_absent(second, old.texts.get(key)) else "newly run"
            # A line that launches nothing leaves no sign of having run inside a compiled graph.
            if status in ("did not run", "newly run") and is_compiled:
                status = "compiled"
            changes.append(_change(first, second, counts, status))
    return changes


class _Functions:
    def __init__(self, run: RunLines, common_files: set[str]) -> None:
        self.lines: dict[Hashable, list[LineTimes]] = defaultdict(list)
        self.texts: dict[Hashable, set[str]] = {}
        """For each function of a cell, all the lines of that cell, whether or not they ran."""
        texts = {name: set(map(str.strip, text)) for name, text in run.cells.items()}
        for each in run.lines:
            file = each.line.file
            # A script and its edited copy have different names, and so do two runs of a cell.
            key = each.line.function, file if file in common_files and file not in texts else ""
            self.lines[key].append(each)
            if file in texts and not (key in self.texts and self.lines[key][-2].line.file == file):
                self.texts[key] = self.texts.get(key, set()) | texts[file]


def _text(each: LineTimes) -> str:
    return each.line.source.strip()


def _words(each: LineTimes) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", each.line.source))


def _is_absent(each: LineTimes, other_text: set[str] | None) -> bool:
    """Whether the other run's function certainly had no such line."""
    return other_text is not None and other_text.isdisjoint((_text(each), WITHHELD))


def _pairs(
    old: Sequence[LineTimes],
    new: Sequence[LineTimes],
    old_text: set[str] | None,
    new_text: set[str] | None,
) -> Iterator[tuple[LineTimes | None, LineTimes | None]]:
    by_text: dict[str, deque[int]] = defaultdict(deque)
    for index, each in enumerate(old):
        by_text[_text(each)].append(index)
    partner = {i: same.popleft() for i, each in enumerate(new) if (same := by_text[_text(each)])}

    # What is left was edited, added or removed, unless its text is in both runs.
    spare = sorted(index for same in by_text.values() for index in same)
    edited, position = [i for i in spare if _text(old[i]) not in (new_text or ())], 0
    for index, each in enumerate(new):
        if index in partner:
            position = bisect_left(edited, partner[index])
        elif _text(each) not in (old_text or ()):
            nearby = edited[max(0, position - _REACH) : position + _REACH]
            near = {_words(old[i]): i for i in nearby}
            for words in difflib.get_close_matches(_words(each), near, 1, _LEAST_SIMILARITY):
                partner[index] = near[tuple(words)]
                del edited[position := bisect_left(edited, partner[index])]
    yield from ((old[partner[i]] if i in partner else None, each) for i, each in enumerate(new))
    paired = set(partner.values())
    yield from ((old[index], None) for index in spare if index not in paired)


def _change(
    old: LineTimes | None, new: LineTimes | None, counts: tuple[int, int], status: Status
) -> LineChange:
    costs_ns = [each.cost_ns if each else 0 for each in (old, new)]
    return LineChange(
        file=new.line.file if new else None,
        line=new.line.line if new else None,
        source=new.line.source if new else None,
        before_file=old.line.file if old else None,
        before_line=old.line.line if old else None,
        before_source=old.line.source if old else None,
        before_cpu_ns=old.cpu_ns // counts[0] if old else 0,
        after_cpu_ns=new.cpu_ns // counts[1] if new else 0,
        before_gpu_ns=old.gpu_ns // counts[0] if old else 0,
        after_gpu_ns=new.gpu_ns // counts[1] if new else 0,
        saved_ns=costs_ns[0] // counts[0] - costs_ns[1] // counts[1],
        status=status,
    )
