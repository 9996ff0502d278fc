"""A table that is ready to draw, as text or as HTML."""

from __future__ import annotations

from dataclasses import dataclass

from nbprof.analysis.core.kernel_names import LONGEST
from nbprof.units import duration, elided
from nbprof.views.targets import Target

IDLE_COLUMN = "GPU idle"
MOST_ROWS = 15
LONGEST_DETAIL = 6000


@dataclass(frozen=True)
class TableRow:
    label: str
    figures: tuple[str, ...] = ()
    share: float = 0
    """The length of the bar, from 0 to 1."""
    nested_share: float = 0
    """A fainter bar after it, for time that other rows also show."""
    pieces: tuple[tuple[float, float], ...] = ()
    """Where to draw solid within the fainter bar, as the start and length of each piece."""
    number: str = ""
    detail: str = ""
    """A longer form of the label."""
    idle_cause: str | None = None
    """The largest cause of the figure in IDLE_COLUMN."""
    idle_label: str = ""
    """What to say beside that figure."""
    is_heading: bool = False
    target: Target | None = None


@dataclass(frozen=True)
class Table:
    title: str
    columns: tuple[str, ...]
    rows: tuple[TableRow, ...]
    on_gpu: bool
    """Whether the bars show GPU time."""
    left_out: str = ""
    """What the table does not show, and where to find it."""
    shown_rows: int | None = None
    """How many rows to show at first, if more than usual make sense only together."""


def time_cell(ns: int) -> str:
    return duration(ns) if ns else ""


def named_row(name: str, figures: tuple[str, ...], share: float, key: str = "") -> TableRow:
    detail, target = elided(name, LONGEST_DETAIL), Target(key) if key else None
    return TableRow(elided(name, LONGEST), figures, share, detail=detail, target=target)


def left_out(count: int, place: str) -> str:
    return f"{count - MOST_ROWS:,} more in {place}" if count > MOST_ROWS else ""
