"""Which files are the user's own, and what the user calls them."""

from __future__ import annotations

import difflib
import linecache
import os
import re
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from nbprof.options import FRAMEWORKS
from nbprof.paths import short_path
from nbprof.shell import current_shell

_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
_GENERATED = re.compile(r"/torchinductor_[^/]*/|/([a-z2-7]{2})/c\1[a-z2-7]{49}\.py$")
"""Inductor's code: in its default cache folder, or in any other under the hash of its text."""
_NOT_THE_USERS = tuple(
    os.path.join(folder, "")
    for folder in (sysconfig.get_path("stdlib"), str(Path(__file__).parents[2]))
)


@dataclass(frozen=True)
class UserFile:
    """A file or cell as its author sees it in the editor."""

    name: str
    text: tuple[str, ...]
    is_cell: bool = False
    editor_lines: tuple[int, ...] = ()
    """For a cell that IPython rewrote, the editor's number for each line that Python ran."""

    def editor_line(self, line: int) -> int:
        return self.editor_lines[line - 1] if 0 < line <= len(self.editor_lines) else line

    def source(self, editor_line: int) -> str:
        return self.text[editor_line - 1] if 0 < editor_line <= len(self.text) else ""


def is_user_file(filename: str) -> bool:
    if filename == "<stdin>" or _is_cell(filename):
        return True
    if filename.startswith(("<", *_NOT_THE_USERS)):
        return False
    path = filename.replace("\\", "/")
    if _GENERATED.search(path) or any(f in _LIBRARY_FOLDERS for f in path.split("/")[:-1]):
        return False
    # A framework built from source lives outside site-packages.
    paths = filter(None, (getattr(sys.modules.get(n), "__file__", None) for n in FRAMEWORKS))
    return not filename.startswith(tuple(os.path.join(os.path.dirname(p), "") for p in paths))


def describe(filename: str) -> UserFile:
    is_cell = _is_cell(filename)
    if not is_cell:
        linecache.checkcache(filename)
    ran = tuple(line.rstrip("\r\n") for line in linecache.getlines(filename))
    if not is_cell:
        return UserFile(short_path(filename, map(os.path.abspath, ("", *sys.path))), ran)
    number = _cell_numbers().get(filename)
    if number is None:
        number = _number_in_history(ran)
    typed = _typed_text(number, ran)
    return UserFile(f"In[{number}]", typed, is_cell=True, editor_lines=_align(ran, typed))


def _is_cell(filename: str) -> bool:
    # IPython 7 does not number the files that it compiles, but lists them in the line cache.
    return filename in _cell_numbers() or filename in getattr(linecache, "_ipython_cache", ())


def _cell_numbers() -> dict[str, int]:
    """The execution count of each cell's file. Empty before IPython 8."""
    return getattr(getattr(current_shell(), "compile", None), "_filename_map", {})


def _number_in_history(ran: tuple[str, ...]) -> int:
    """The newest cell that ran this code, or else the newest whose magic was handed it."""
    history, code = current_shell().history_manager, "\n".join(ran).rstrip("\n")
    whole = [n for n, parsed in enumerate(history.input_hist_parsed) if parsed == code]
    within = [n for n, raw in enumerate(history.input_hist_raw) if code.strip() in raw]
    return max(whole or within, default=len(history.input_hist_raw) - 1)


def _typed_text(number: int, ran: tuple[str, ...]) -> tuple[str, ...]:
    """The cell before IPython rewrote its magics, if the history has it."""
    history = current_shell().history_manager
    stored = zip(history.input_hist_parsed, history.input_hist_raw, strict=False)
    code = "\n".join(ran).rstrip("\n")
    # Silent and nested cells take a number without entering the history, so match by content.
    matches = [(abs(n - number), raw) for n, (parsed, raw) in enumerate(stored) if parsed == code]
    return tuple(min(matches)[1].splitlines()) if matches else ran


def _align(ran: tuple[str, ...], typed: tuple[str, ...]) -> tuple[int, ...]:
    """IPython drops leading blank lines, and joins the lines of a continued magic into one."""
    skipped = next((i for i, line in enumerate(typed) if line.strip()), 0)
    matcher = difflib.SequenceMatcher(
        a=[line.strip() for line in ran],
        b=[line.strip() for line in typed[skipped:]],
        autojunk=False,
    )
    return tuple(
        skipped + min(typed_start + offset + 1, max(typed_stop, 1))
        for _, start, stop, typed_start, typed_stop in matcher.get_opcodes()
        for offset in range(stop - start)
    )
