"""Laying out plain text."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

WIDTH = 110


def joined(blocks: list[list[str]]) -> str:
    """Names come from files and from users: none may move the cursor or change colours."""
    return "\n\n".join("\n".join(map(_printable, block)) for block in blocks if block)


def wrapped(text: str, bullet: str) -> list[str]:
    return textwrap.wrap(
        text, WIDTH, initial_indent=bullet, subsequent_indent="  ", break_on_hyphens=False
    )


def grid_lines(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, cells)) for cells in zip(columns, *rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)) for row in (columns, *rows)] if rows else []


def _printable(line: str) -> str:
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in line).rstrip()
