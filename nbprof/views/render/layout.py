"""Laying out plain text."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

WIDTH = 110


def joined(blocks: list[list[str]]) -> str:
    """Join blocks of lines. Control characters are replaced, as names come from files and users."""
    return "\n\n".join("\n".join(map(_printable, block)) for block in blocks if block)


def wrapped(text: str, bullet: str) -> list[str]:
    return textwrap.wrap(
        text, WIDTH, initial_indent=bullet, subsequent_indent="  ", break_on_hyphens=False
    )


def paragraphs(texts: Sequence[str], bullet: str) -> list[str]:
    return [line for text in texts for line in wrapped(text, bullet)]


def grid_lines(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, cells)) for cells in zip(columns, *rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)) for row in (columns, *rows)] if rows else []


def _printable(line: str) -> str:
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in line).rstrip()
