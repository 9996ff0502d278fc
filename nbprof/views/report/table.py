"""The block that is a table: rows with a label, a bar and figures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from nbprof.source.kernel_names import LONGEST
from nbprof.units import duration, elided, known, percent
from nbprof.views.report.palette import colour
from nbprof.views.report.targets import Target

IDLE_COLUMN = "GPU idle"
MOST_ROWS = 15
LONGEST_DETAIL = 6000


class Figure(str):
    """The text of a number, which keeps the number for sorting."""

    value: float

    def __new__(cls, text: str, value: float | None) -> Self:
        figure = super().__new__(cls, text)
        figure.value = value or 0
        return figure


@dataclass(frozen=True)
class TableRow:
    label: str
    figures: tuple[str, ...] = ()
    share: float = 0
    """The length of the bar, from 0 to 1."""
    idle_share: float = 0
    """A bar after it, in the colour of `idle_cause`."""
    nested_share: float = 0
    """A fainter bar after those, for time that other rows also show."""
    pieces: tuple[tuple[float, float], ...] = ()
    """Where to draw solid within the fainter bar, as the start and length of each piece."""
    number: str = ""
    detail: str = ""
    """A longer form of the label."""
    idle_cause: str | None = None
    """The largest cause of the figure in IDLE_COLUMN."""
    idle_label: str = ""
    """What to say beside that figure."""
    remark: str = ""
    """Is shown after the label, faintly."""
    is_heading: bool = False
    target: Target | None = None


@dataclass(frozen=True)
class Table:
    title: str
    columns: tuple[str, ...]
    rows: tuple[TableRow, ...]
    colour: str
    """Of the bars."""
    left_out: str = ""
    """What the table does not show, and where to find it."""
    shown_rows: int | None = None
    """How many rows the text shows, if not all."""
    longer: Table | None = None
    """A form with more rows, which HTML offers in a fold in place of `left_out`."""
    reserve: tuple[TableRow, ...] | None = None
    """The other rows that sorting can bring into view. None if the table cannot be sorted."""
    bar: str = ""
    """The name of the column of bars, if no other column has their figure."""


def ranking(
    title: str, columns: tuple[str, ...], rows: Sequence[TableRow], on_gpu: bool, place: str
) -> Table:
    """Show the first rows, and keep those that lead or trail in any column. Cells are Figures."""
    extremes: set[int] = set()
    for column in zip(*(row.figures for row in rows), strict=True):
        values = [each.value for each in column if isinstance(each, Figure)]
        for reverse in (False, True):
            order = sorted(range(len(values)), key=values.__getitem__, reverse=reverse)
            extremes.update(order[:MOST_ROWS])
    reserve = tuple(rows[index] for index in sorted(extremes) if index >= MOST_ROWS)
    left_out = f"{len(rows) - MOST_ROWS:,} more in {place}" if rows[MOST_ROWS:] else ""
    return Table(title, columns, tuple(rows[:MOST_ROWS]), colour(on_gpu), left_out, reserve=reserve)


def time_cell(ns: int) -> Figure:
    return Figure(duration(ns) if ns else "", ns)


def count_cell(count: int) -> Figure:
    return Figure(f"{count:,}", count)


def share_cell(part: int, whole: int) -> Figure:
    return Figure(percent(part, whole), part)


def known_cell(value: float | None, show: Callable[..., str]) -> Figure:
    return Figure(known(value, show), value)


def named_row(
    name: str, figures: tuple[str, ...], share: float, target: Target | None = None
) -> TableRow:
    detail = elided(name, LONGEST_DETAIL)
    return TableRow(elided(name, LONGEST), figures, share, detail=detail, target=target)
