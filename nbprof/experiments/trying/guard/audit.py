"""Refusing every other write, process and connection that Python's audit events announce."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

from nbprof.experiments.trying.ending import Ending
from nbprof.experiments.trying.guard.callers import Callers
from nbprof.experiments.trying.guard.writers import Writers

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_ON_FILES = {
    **dict.fromkeys(("os.remove", "os.rmdir", "shutil.rmtree"), "delete"),
    **dict.fromkeys(("os.truncate", "os.chmod", "os.chown", "os.utime"), "change"),
    **dict.fromkeys(("os.rename", "shutil.move"), "move"),
    **dict.fromkeys(("os.link", "os.symlink"), "link"),
    "sqlite3.connect": "open the database",
    "open": "write to",
}
_WITH_TWO_PATHS = ("move", "link")
_ELSEWHERE = {
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.exec", "os.spawn"), "start a process"),
    **dict.fromkeys(("os.posix_spawn", "os.fork", "os.forkpty"), "start a process"),
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.getaddrinfo"), "use the network"),
    **dict.fromkeys(("http.client.send", "smtplib.send"), "use the network"),
}
_TEMPORARY = "tempfile.mkstemp", "tempfile.mkdtemp"
_EVENTS = frozenset({*_ON_FILES, *_ELSEWHERE, *_TEMPORARY, "os.mkdir"})

_listening: list[Audit] = []


class Audit:
    def __init__(self, ending: Ending, callers: Callers, writers: Writers) -> None:
        self._ending, self._callers, self._writers = ending, callers, writers
        self._temporary = [os.devnull]
        self._new_folders: list[str] = []

    def install(self, undo: ExitStack) -> None:
        _add_the_hook()
        undo.callback(self._remove_new_folders)
        undo.callback(_listening.clear)
        _listening.append(self)

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _ELSEWHERE:
            if self._callers.is_the_cell():
                self._ending.refuse(f"would {_ELSEWHERE[event]}")
        elif isinstance(arguments[0], int):  # Its file is open already.
            return
        elif event in _TEMPORARY:
            self._temporary.append(_in_full(arguments[0]))
        elif event == "os.mkdir":
            if self._callers.is_the_cell() and not os.path.lexists(arguments[0]):
                self._new_folders.append(_in_full(arguments[0]))
        elif event == "open" and not arguments[2] & _WRITING:
            self._writers.check_read(arguments[0])
        elif not _is_harmless(event, arguments) and self._callers.is_the_cell():
            self._check_change(_ON_FILES[event], arguments)

    def _check_change(self, verb: str, arguments: tuple[Any, ...]) -> None:
        for path in arguments[: 2 if verb in _WITH_TWO_PATHS else 1]:
            whole = f"{_in_full(path)}{os.sep}"
            if not whole.startswith(tuple(f"{each}{os.sep}" for each in self._temporary)):
                self._ending.refuse(f"would {verb} `{os.fsdecode(path)}`")

    def _remove_new_folders(self) -> None:
        while self._new_folders:
            with suppress(OSError):  # Only an empty one can go.
                os.rmdir(self._new_folders.pop())


@cache
def _add_the_hook() -> None:
    """An audit hook cannot be removed, so there is one, and none before the first trial."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if _listening and event in _EVENTS:
        _listening[0].hear(event, arguments)


def _in_full(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))


def _is_harmless(event: str, arguments: tuple[Any, ...]) -> bool:
    if event == "sqlite3.connect":
        return any(each in os.fsdecode(arguments[0]) for each in (":memory:", "mode=ro"))
    # `rmtree` has an event of its own, and then names files within a folder that it has opened.
    caller = sys._getframe(3).f_globals.get("__name__")
    return event in ("os.remove", "os.rmdir") and caller == "shutil" and arguments[1] != -1
