"""Which of the user's names the code that failed needs, and which it was about to replace."""

from __future__ import annotations

import dis
import linecache
import re
from traceback import walk_tb
from typing import NamedTuple

from nbprof.capture.backends.pytorch.out_of_memory import errors_behind
from nbprof.capture.python.sources import Sources


class NamesInUse(NamedTuple):
    needed: frozenset[str]
    """By the statements that were running."""
    in_cell: frozenset[str]
    """Anywhere in their cell, less those that are replaced."""
    replaced: frozenset[str]
    """As `model` is by `model = build()`, which holds the old one until the new one is built."""


def names_in_use(error: BaseException | None) -> NamesInUse:
    frames = (frame for each in errors_behind(error) for frame, _ in walk_tb(each.__traceback__))
    read, written, in_cell = set[str](), set[str](), set[str]()
    for code in set(filter(Sources().is_user_code, (frame.f_code for frame in frames))):
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"):
                read.add(step.argval)
            elif step.opname in ("STORE_NAME", "STORE_GLOBAL"):
                written.add(step.argval)
        if code.co_name == "<module>":  # IPython runs a cell one statement at a time.
            in_cell.update(re.findall(r"\w+", "".join(linecache.getlines(code.co_filename))))
    replaced = written - read
    return NamesInUse(frozenset(read), frozenset((read | in_cell) - replaced), frozenset(replaced))
