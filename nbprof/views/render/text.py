"""A report as plain text, for terminals."""

from __future__ import annotations

import dataclasses
import math
import textwrap
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import assert_never

from nbprof.units import elided
from nbprof.views.report.blocks import (
    Block,
    Code,
    FindingCard,
    Fold,
    Grid,
    Group,
    Headline,
    Overview,
    Report,
    Sentences,
    TimeBar,
    Warnings,
    WholeRun,
)
from nbprof.views.report.table import IDLE_COLUMN, Table, TableRow

_WIDTH = 110
_BAR_WIDTH = 10
_STRIP_WIDTH = 60
_LEVELS = " ▁▂▃▄▅▆▇█"
_UNTRACED = "╱"  # noqa: RUF001


def render_text(report: Report) -> str:
    return "\n".join(map(_printable, _spaced(report.blocks)))


def _lines(block: Block) -> Iterable[str]:
    match block:
        case Headline():
            return _wrapped([block.text]) if block.wraps else [block.text]
        case Warnings():
            return _wrapped(block.texts, "! ")
        case Sentences():
            return _wrapped(block.texts, block.bullet)
        case Code():
            return [f"    {line}" for line in block.lines]
        case Table():
            return _table(block) if block.rows else []
        case Grid():
            return _grid(block) if block.rows else []
        case Group():
            return [line for each in block.blocks for line in _lines(each)]
        case Fold():
            lines = _spaced(block.blocks) if block.is_in_text else []
            return [f"{block.title}:", *lines] if lines and not _is_a_table(block) else lines
        case FindingCard():
            return _finding(block)
        case TimeBar():
            named = [f"{each.label} {each.percent}" for each in block.parts if each.is_named]
            return [f"[ {' | '.join(named)} ]"] if named else []
        case Overview():
            return _overview(block)
        case WholeRun():
            return _overview(block.overview)
    assert_never(block)


def _spaced(blocks: Iterable[Block]) -> list[str]:
    """Put a blank line between the blocks that are not empty."""
    drawn = filter(None, (list(_lines(block)) for block in blocks))
    return [line for lines in drawn for line in ("", *lines)][1:]


def _printable(line: str) -> str:
    """Replace control characters, as names come from files and users."""
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in line).rstrip()


def _wrapped(texts: Iterable[str], bullet: str = "") -> list[str]:
    wrapper = textwrap.TextWrapper(
        _WIDTH, initial_indent=bullet, subsequent_indent="  ", break_on_hyphens=False
    )
    return [line for text in texts for line in wrapper.wrap(text)]


def _grid(grid: Grid) -> list[str]:
    widths = [max(map(len, cells)) for cells in zip(grid.columns, *grid.rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)) for row in (grid.columns, *grid.rows)]


def _table(table: Table) -> list[str]:
    most_rows = table.shown_rows or len(table.rows)
    rows = [_with_cause_in_words(row, table) for row in table.rows[:most_rows]]
    widths = [
        max([len(column), *(len(row.figures[i]) for row in rows if row.figures)])
        for i, column in enumerate(table.columns)
    ]
    number_width = max(len(row.number) for row in rows)

    def line(figures: tuple[str, ...], bar: str, label: str) -> str:
        cells = (
            text.rjust(w) for text, w in zip(figures or [""] * len(widths), widths, strict=True)
        )
        return elided(f"{'  '.join(cells)}  {bar:{_BAR_WIDTH}}  {label}", _WIDTH + 30)

    def label(row: TableRow) -> str:
        is_numbered = number_width and not row.is_heading
        return f"{row.number:>{number_width}}  {row.label}" if is_numbered else row.label

    lines = [line(table.columns, "", table.title)]
    lines += [
        line(row.figures, _bar(row), label(row)) + f"  ({row.remark})" * bool(row.remark)
        for row in rows
    ]
    if len(table.rows) > most_rows or table.left_out:
        lines.append(line((), "", "…" if len(table.rows) > most_rows else f"… {table.left_out}"))
    return lines


def _is_a_table(fold: Fold) -> bool:
    return isinstance(fold.blocks[0], Table)


def _finding(card: FindingCard) -> list[str]:
    title = f"{card.title}{card.figure and ': '}{card.figure}"
    place = [elided(f"  At {card.place}: {card.source}", _WIDTH)] if card.place else []
    prose = _wrapped([card.message, card.advice], "  ")
    code = (f"      {line}" for line in (card.fix or "").splitlines())
    return [title, *place, *prose, *code, *_wrapped([card.trial], "  ")]


def _overview(overview: Overview) -> Iterator[str]:
    step = len(overview.traced) // _STRIP_WIDTH
    for strip in overview.strips:
        picture = "".join(
            _level(sum(strip.levels[i : i + step]) / step)
            if any(overview.traced[i : i + step])
            else _UNTRACED
            for i in range(0, len(strip.levels), step)
        )
        yield f"{strip.label + ' ':7}|{picture}| {strip.busy}"


def _with_cause_in_words(row: TableRow, table: Table) -> TableRow:
    if row.idle_cause is None:
        return row
    figures = zip(table.columns, row.figures, strict=True)
    worded = (f"{row.idle_label} {text}" if name == IDLE_COLUMN else text for name, text in figures)
    return dataclasses.replace(row, figures=tuple(worded))


def _level(share: float) -> str:
    return _LEVELS[max(share > 0, round(share * (len(_LEVELS) - 1)))]


def _bar(row: TableRow) -> str:
    if row.pieces:
        cells = ["░"] * math.ceil(row.nested_share * _BAR_WIDTH)
        for start, length in row.pieces:
            first = min(int(start * _BAR_WIDTH), len(cells) - 1)
            count = min(max(1, round(length * _BAR_WIDTH)), len(cells) - first)
            cells[first : first + count] = "█" * count
        return "".join(cells)
    shares = accumulate((row.share, row.idle_share, row.nested_share))
    work, idle, nested = (round(share * _BAR_WIDTH) for share in shares)
    return ("█" * work).ljust(idle, "▒").ljust(nested, "░")
