"""Rewriting a `%%gpuprofile` cell so that IPython runs its body as an ordinary cell.

A cell magic gets its body as a string and must run it in a nested call, which cannot await and
changes tracebacks and the last expression. Instead, the first line becomes a call that starts
the recording, every other line stays where it is, and the end of the cell stops it.
"""

from __future__ import annotations

import re
from collections.abc import Callable

BODY_FOLLOWS = "# The body follows."
"""Given to the magic in place of its body. It is not empty, because Colab replaces an empty one."""

_MAGIC = re.compile(r"%%gpuprofile(?:\s+(.*))?")


class CellTransformer:
    # Tells IPython not to apply this when asking whether the input is complete, so that a
    # terminal keeps reading the body as it does for any cell magic.
    has_side_effects = True

    def __init__(self, transform_cell: Callable[[str], str]) -> None:
        self._transform_cell = transform_cell

    def __call__(self, lines: list[str]) -> list[str]:
        magic = _MAGIC.fullmatch(lines[0].rstrip()) if lines else None
        body_start = next((i for i in range(1, len(lines)) if lines[i].strip()), None)
        if magic is None or body_start is None:
            return lines
        arguments = ("gpuprofile", magic[1] or "", BODY_FOLLOWS)
        start = f"get_ipython().run_cell_magic{arguments!r}\n"
        # The body may itself be indented, or begin with another cell magic.
        body = self._transform_cell("".join(lines[body_start:]))
        return [start, *lines[1:body_start], *body.splitlines(keepends=True)]
