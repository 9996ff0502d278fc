"""Telling the user's own code from that of libraries and generators."""

from __future__ import annotations

import linecache
import os
import sys
import sysconfig
from pathlib import Path

from nbprof.options import FRAMEWORKS
from nbprof.paths import is_generated
from nbprof.shell import current_shell

SHARED_FILENAMES = {"<timed exec>": "time", "<timed eval>": "time", "<string>": "prun"}
"""The names under which magics compile a cell's body, as they do any other text."""

_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
_OUR_FOLDER = os.path.join(Path(__file__).parents[2], "")
_NOT_THE_USERS = (os.path.join(sysconfig.get_path("stdlib"), ""), _OUR_FOLDER)


def is_our_file(filename: str) -> bool:
    return filename.startswith(_OUR_FOLDER)


def is_user_file(filename: str, included_paths: tuple[str, ...] = ()) -> bool:
    if filename == "<stdin>" or is_cell(filename) or filename.startswith(included_paths):
        return True
    if filename.startswith(("<", *_NOT_THE_USERS)):
        return False
    path = filename.replace("\\", "/")
    if is_generated(path) or any(f in _LIBRARY_FOLDERS for f in path.split("/")[:-1]):
        return False
    # A framework built from source lives outside site-packages.
    paths = filter(None, (getattr(sys.modules.get(n), "__file__", None) for n in FRAMEWORKS))
    return not filename.startswith(tuple(os.path.join(os.path.dirname(p), "") for p in paths))


def is_cell(filename: str) -> bool:
    # IPython 7 does not number the files that it compiles, but lists them in the line cache.
    return filename in cell_numbers() or filename in getattr(linecache, "_ipython_cache", ())


def cell_numbers() -> dict[str, int]:
    """Return the execution count of each cell's file. It is empty before IPython 8."""
    return getattr(getattr(current_shell(), "compile", None), "_filename_map", {})
