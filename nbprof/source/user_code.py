"""Telling the user's own code from that of libraries and generators."""

from __future__ import annotations

import linecache
import os
import re
import stat
import sys
import sysconfig
import tempfile
from inspect import getattr_static
from pathlib import Path

from nbprof.options import FRAMEWORKS
from nbprof.paths import is_generated
from nbprof.shell import current_shell

SHARED_FILENAMES = {"<timed exec>": "time", "<timed eval>": "time", "<string>": "prun"}
"""The names under which magics compile a cell's body, as they do any other text."""

_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
_RANDOM_ENDING = re.compile(r"[a-z0-9_]{8}(\.py)?$")
_OUR_FOLDER = os.path.join(Path(__file__).parents[2], "")
_NOT_THE_USERS = (os.path.join(sysconfig.get_path("stdlib"), ""), _OUR_FOLDER)


def is_our_file(filename: str) -> bool:
    return filename.startswith(_OUR_FOLDER)


def is_user_file(
    filename: str, included_paths: tuple[str, ...] = (), module: object = None
) -> bool:
    """`module` is the `__name__` under which the file's code runs, if that is known."""
    if filename == "<stdin>" or is_cell(filename) or filename.startswith(included_paths):
        return True
    name = module if type(module) is str else ""
    return not (
        _is_library_file(filename) or _is_in_a_library(name) or _is_scratch_file(filename, name)
    )


def _is_library_file(filename: str) -> bool:
    if filename.startswith(("<", *_NOT_THE_USERS)):
        return True
    path = filename.replace("\\", "/")
    if is_generated(path) or any(f in _LIBRARY_FOLDERS for f in path.split("/")[:-1]):
        return True
    # A framework built from source lives outside site-packages.
    paths = filter(None, (getattr(sys.modules.get(n), "__file__", None) for n in FRAMEWORKS))
    return filename.startswith(tuple(os.path.join(os.path.dirname(p), "") for p in paths))


def _is_in_a_library(module: str) -> bool:
    """Say whether a module is named as part of an installed package, wherever its file is."""
    package, _, inside = module.partition(".")
    file = getattr_static(sys.modules.get(package), "__file__", None) if inside else None
    return type(file) is str and _is_library_file(file)


def _is_scratch_file(filename: str, module: str) -> bool:
    """Say whether `tempfile` made this file: it has that module's place, name and permissions.

    A script, a module of its file's own name and code of no known module are taken for the user's.
    """
    folder, name = os.path.split(filename)
    # Not gettempdir(), which would fix the choice of folder.
    if folder != tempfile.tempdir or not _RANDOM_ENDING.search(name):
        return False
    if module.rpartition(".")[2] in ("", "__main__", "__mp_main__", name.removesuffix(".py")):
        return False
    try:
        return os.name != "posix" or stat.S_IMODE(os.stat(filename).st_mode) == 0o600
    except OSError:  # It was deleted once it had been loaded.
        return True


def is_cell(filename: str) -> bool:
    # Kept for Colab's IPython 7: it does not number its files, but lists them in the line cache.
    return filename in cell_numbers() or filename in getattr(linecache, "_ipython_cache", ())


def cell_numbers() -> dict[str, int]:
    """Return the execution count of each cell's file. It is empty before IPython 8."""
    return getattr(getattr(current_shell(), "compile", None), "_filename_map", {})
