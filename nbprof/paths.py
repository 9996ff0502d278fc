"""Keeping home folders, which name their owners, out of what is shown and saved."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from functools import cache

_START_OF_A_PATH = r"(?:(?<=://)|(?<![\w./\\~)\]>])(?!//))"
_USUAL_HOME = re.compile(
    _START_OF_A_PATH + r"""(?:/root(?=/)|(?:[A-Za-z]:)?[\\/]+(?:home|Users)[\\/]+"""
    r"""(?:[^\\/"':,;\n]{1,32}(?=[\\/])|[^\\/\s"']+))"""
)
_LIBRARY_FOLDER = re.compile(r".*/(?:site-packages|dist-packages|lib/python[\d.]+)/")
_GENERATED = re.compile(
    r"(^|/)(torchinductor_[^/]*/|c[a-z2-7]{51}(\.\w+)?\.py$|torch_compile_(cache|debug)/"
    r"|unsloth_compiled_cache/|__autograph_generated_file\w*\.py$|_remote_module_\w+\.py$)"
)
"""Inductor names its files by the hash of their text, wherever its cache is."""


def is_generated(path: str) -> bool:
    """Say whether a compiler wrote this file. The path's separators must be slashes."""
    return _GENERATED.search(path) is not None


def without_home(text: str) -> str:
    """Write `~` for this user's home folder, and change nothing else."""
    return _own_home().sub("~", text) if "/" in text or "\\" in text else text


def without_any_home(text: str) -> str:
    """Write `~` for what is usually a home folder, in a file whose author we do not know."""
    return _USUAL_HOME.sub("~", without_home(text)) if "/" in text or "\\" in text else text


def short_path(path: str, roots: Iterable[str] = ()) -> str:
    """Name a source file by its place in its library or under a root, or else by its folder."""
    path = path.replace("\\", "/")
    if library := _LIBRARY_FOLDER.match(path):
        return path[library.end() :]
    if not (path.startswith(("/", "~/")) or path[1:3] == ":/"):
        return path
    path = _own_home().sub("~", path)
    for root in roots:
        if path.startswith(prefix := without_home(root.replace("\\", "/")).rstrip("/") + "/"):
            return path.removeprefix(prefix)
    *folders, name = without_any_home(path).lstrip("/").split("/")
    is_home = folders in ([], ["~"]) or folders[-2:-1] in (["home"], ["users"])
    return name if is_home else f"{folders[-1]}/{name}"


@cache
def _own_home() -> re.Pattern[str]:
    parts = re.split(r"[\\/]", os.path.expanduser("~").rstrip("\\/"))
    if parts == [""]:  # A home of "/" names nobody.
        return re.compile("(?!)")
    # "/root" alone could as well be a division.
    end = r"(?![\w.-])" if len(parts) > 2 else r"""(?=[/'"])"""
    return re.compile(_START_OF_A_PATH + r"[\\/]+".join(map(re.escape, parts)) + end)
