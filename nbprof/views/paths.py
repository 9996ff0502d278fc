"""Keeping the recording machine's folders out of names that are saved with a notebook."""

from __future__ import annotations

import re

_PYTHON_CALL = re.compile(r"((?:[A-Za-z]:|\.\.)?[/\\].*)(\(\d+\): .*)")
_HOME = re.compile(
    r"(?<![\w)\]>])(?:[A-Za-z]:)?[/\\](?:(?:home|Users|users)[/\\](?:[^/\\]+(?=[/\\])|[^/\\\s]+)|root\b)"
)
_ABSOLUTE = re.compile(r"(?<![\w)\]>/\\.])(?:[A-Za-z]:|~)?(?:[/\\][^/\\\s:'\"(),]+){2,}")
_LIBRARY = re.compile(r".*[/\\](?:site-packages|dist-packages|python3\.\d+)[/\\]")


def without_folders(name: str) -> str:
    """Cuts each absolute path down to the file's name, or to its place in its library."""
    if "/" not in name and "\\" not in name:
        return name
    if call := _PYTHON_CALL.fullmatch(name):  # Here the path may have spaces in it.
        return _shortened(call[1]) + call[2]
    return _ABSOLUTE.sub(lambda path: _shortened(path[0]), _HOME.sub("~", name))


def _shortened(path: str) -> str:
    library = _LIBRARY.match(path)
    return path[library.end() :] if library else re.split(r"[/\\]", path)[-1]
