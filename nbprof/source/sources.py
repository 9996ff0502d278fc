"""Finding the text of the user's code, as its author sees it in the editor."""

from __future__ import annotations

import difflib
import linecache
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from traceback import walk_stack
from types import CodeType, FrameType

import psutil

from nbprof.errors import warnings_ignored
from nbprof.model.notes import Note
from nbprof.model.origin import SourceLine
from nbprof.paths import short_path
from nbprof.shell import current_shell
from nbprof.source.bytecode import (
    CompiledText,
    Positions,
    is_cell_body,
    is_made_by_dynamo,
    without_resume,
)
from nbprof.source.user_code import SHARED_FILENAMES, cell_numbers, is_cell, is_user_file

_DEFINITION = re.compile(r"\s*(?:async def|def|class)\s+(\w+)")
_CELL_MAGIC = re.compile(r"%%(\w+)")


@dataclass(frozen=True)
class _Text:
    """A file or a cell."""

    name: str
    lines: tuple[str, ...]
    is_cell: bool = False
    editor_lines: Mapping[int, int] = field(default_factory=dict)
    """The editor's number for each line that Python ran, where the two may differ."""


class Sources:
    """Says which code is the user's, and gives its lines. It lasts for one recording."""

    def __init__(self, included_paths: tuple[str, ...] = ()) -> None:
        self.included_paths = included_paths
        self.cells: dict[str, tuple[str, ...]] = {}
        """The text of each cell from which a line was asked for."""
        self.positions = Positions()
        self._is_user_file: dict[str, bool] = {}
        self._texts: dict[int, tuple[CodeType, _Text | None]] = {}
        self._changed: set[str] = set()
        self._file_text, self._compiled = cache(_file_text), cache(_compiled)
        self._definitions = cache(_definitions_around)
        self._edited_text = cache(self._compiled_if_edited)

    @property
    def notes(self) -> Iterator[Note]:
        for name in sorted(self._changed):
            text = (
                f"{name} has changed since its code was loaded, so the text of some lines is not "
                "shown, and their numbers are the old ones. Reload it, or restart."
            )
            yield Note("file-changed", text, warning=True)

    def adopt(self, filename: str) -> None:
        self._is_user_file[filename] = True

    def has_run(self, filename: object) -> bool:
        """Say whether this is a file of the user's that the recording has met."""
        return isinstance(filename, str) and self._is_user_file.get(filename, False)

    def is_user_code(self, code: CodeType) -> bool:
        filename = code.co_filename
        is_users = self._is_user_file.get(filename)
        if is_users is not None:
            return is_users
        if filename in SHARED_FILENAMES:
            return current_shell() is not None and self._text_of(code) is not None
        is_users = is_user_file(filename, self.included_paths, _module_running(code))
        return self._is_user_file.setdefault(filename, is_users)

    def running(self, frame: FrameType | None) -> list[FrameType]:
        """List the user's frames, from the outermost down to this one."""
        frames = []
        while frame:
            if self.is_user_code(frame.f_code):
                frames.append(frame)
            frame = frame.f_back
        return frames[::-1]

    def line(self, code: CodeType, number: int) -> SourceLine:
        text = self._text_of(code) or _Text(code.co_filename, ())
        return self._line_of(text, number, without_resume(code.co_qualname))

    def line_at(self, code: CodeType, offset: int) -> SourceLine:
        return self.line(code, self.positions.line_at(code, offset))

    def line_in_file(self, filename: str, number: int, qualified_name: str) -> SourceLine:
        """Give a line that ran in another process."""
        return self._line_of(self._file_text(filename), number, qualified_name)

    def users_line(self, filename: str, number: int, text: str = "") -> SourceLine | None:
        """Give a line that a compiler has named, if it is the user's and still has that text."""
        if filename not in self._is_user_file:
            self._is_user_file[filename] = is_user_file(filename, self.included_paths)
        if not self._is_user_file[filename] or not 0 < number <= len(self._definitions(filename)):
            return None
        line = self.line_in_file(filename, number, self._definitions(filename)[number - 1])
        return line if text in line.source else None

    def _line_of(self, text: _Text, number: int, qualified_name: str) -> SourceLine:
        if text.is_cell:
            self.cells[text.name] = text.lines
        number = text.editor_lines.get(number, number)
        source = text.lines[number - 1] if 0 < number <= len(text.lines) else ""
        return SourceLine(text.name, number, source, _function_of(qualified_name))

    def _text_of(self, code: CodeType) -> _Text | None:
        if id(code) not in self._texts:
            is_shared = code.co_filename in SHARED_FILENAMES
            self._texts[id(code)] = (
                code,
                self._in_a_magic(code) if is_shared else self._in_a_file(code),
            )
        return self._texts[id(code)][1]

    def _in_a_file(self, code: CodeType) -> _Text:
        text = self._file_text(code.co_filename)
        edited = self._edited_text(code.co_filename)
        if edited is None or is_made_by_dynamo(code):
            return text
        numbers = edited.lines_of(code)
        if numbers is None:
            self._changed.add(text.name)
            return _Text(text.name, ())
        # The function may have moved, or %autoreload may have compiled it apart from its file.
        return replace(text, editor_lines=numbers)

    def _compiled_if_edited(self, filename: str) -> CompiledText | None:
        # Import hooks rewrite code too, so only a file that was really edited is doubted.
        text = self._file_text(filename)
        may_differ = not text.is_cell and text.lines and _was_written_lately(filename)
        return _compiled(text.lines) if may_differ else None

    def _in_a_magic(self, code: CodeType) -> _Text | None:
        """Find the cell whose body `%%time` or `%%prun` compiled into this code."""
        history = current_shell().history_manager.input_hist_raw
        magic, is_top_level = SHARED_FILENAMES[code.co_filename], is_cell_body(code)
        for number in range(len(history) - 1, 0, -1)[: 1 if is_top_level else None]:
            for ran, text in _bodies(number, history[number], magic):
                # A magic compiles the top level in pieces of its own, so only names can be checked.
                if is_top_level and _names_are_on_its_lines(code, ran):
                    return text
                numbers = None if is_top_level else self._compiled(ran).lines_of(code)
                if numbers and all(old == new for old, new in numbers.items()):
                    return text
        return None


def _module_running(code: CodeType) -> object:
    """Name the module in which this thread is running the code, if it is."""
    frames = (frame for frame, _ in walk_stack(sys._getframe()) if frame.f_code is code)
    return next((frame.f_globals.get("__name__") for frame in frames), None)


def _names_are_on_its_lines(code: CodeType, lines: tuple[str, ...]) -> bool:
    numbers = {start for start, *_ in code.co_positions() if start}
    ends = {end for _, end, *_ in code.co_positions() if end}
    text = "\n".join(lines[min(numbers, default=1) - 1 : max(ends, default=0)])
    names = [name for name in code.co_names if not name.startswith("__")]  # Such as __doc__.
    return bool(names) and all(name in text for name in names)


def _compiled(lines: tuple[str, ...]) -> CompiledText:
    try:
        with warnings_ignored():
            return CompiledText(compile("\n".join(lines), "<text>", "exec", dont_inherit=True))
    except (SyntaxError, ValueError):
        return CompiledText(None)


def _was_written_lately(filename: str) -> bool:
    """Say whether the file may have been written since the process began."""
    try:
        return bool(os.stat(filename).st_ctime >= psutil.Process().create_time() - 1)
    except (OSError, psutil.Error):
        return False


def _file_text(filename: str) -> _Text:
    if not is_cell(filename):
        linecache.checkcache(filename)
    ran = tuple(line.rstrip("\r\n") for line in linecache.getlines(filename))
    if is_cell(filename):
        return _cell_text(cell_numbers().get(filename), ran)
    roots = []
    for folder in ("", *sys.path):
        with suppress(OSError):  # The working folder may have been deleted.
            roots.append(os.path.abspath(folder))
    return _Text(short_path(filename, roots), ran)


def _cell_text(number: int | None, ran: tuple[str, ...]) -> _Text:
    """Find the cell as it was typed, before IPython rewrote its magics."""
    history, code = current_shell().history_manager, "\n".join(ran).rstrip("\n")
    typed = history.input_hist_raw
    # Silent and nested cells take a number without entering the history, so match by content.
    same = [n for n, parsed in enumerate(history.input_hist_parsed) if parsed == code]
    if same:
        wanted = len(typed) if number is None else number
        nearest = min(same, key=lambda n: abs(n - wanted))
        lines = tuple(typed[nearest].splitlines())
        return _Text(f"In[{number or nearest}]", lines, True, _align(ran, lines))
    for n in reversed(range(len(typed))):
        for body, text in _bodies(n, typed[n]):
            if "\n".join(body).strip("\n") == code.strip("\n") and body[:1] == ran[:1]:
                return text
    if number is None:
        number = max(
            (n for n, raw in enumerate(typed) if code.strip() in raw), default=len(typed) - 1
        )
    return _Text(f"In[{number}]", ran, True)


def _bodies(number: int, cell: str, magic: str = "") -> Iterator[tuple[tuple[str, ...], _Text]]:
    """For each cell magic at the top of a cell, give its body as Python ran it, and the cell."""
    lines = tuple(cell.splitlines()) if f"%%{magic}" in cell else ()
    for position, line in enumerate(lines, start=1):
        found = _CELL_MAGIC.match(line)
        if line.strip() and not found:
            break
        if found and magic in ("", found[1]):
            body = lines[position:]
            ran = tuple(current_shell().transform_cell("\n".join(body)).splitlines())
            numbers = {old: position + new for old, new in _align(ran, body).items()}
            yield ran, _Text(f"In[{number}]", lines, True, numbers)


def _align(ran: tuple[str, ...], typed: tuple[str, ...]) -> dict[int, int]:
    """Match the lines up. IPython drops leading blank lines, and joins a continued magic."""
    skipped = next((i for i, line in enumerate(typed) if line.strip()), 0)
    matcher = difflib.SequenceMatcher(
        a=[line.strip() for line in ran],
        b=[line.strip() for line in typed[skipped:]],
        autojunk=False,
    )
    return {
        start + offset + 1: skipped + min(typed_start + offset + 1, max(typed_stop, 1))
        for _, start, stop, typed_start, typed_stop in matcher.get_opcodes()
        for offset in range(stop - start)
    }


def _definitions_around(filename: str) -> list[str]:
    """For each line, give the qualified name of the function or class that it is in."""
    from nbprof.model.lines import enclosing_lines  # It imports numpy, which is slow.

    lines = linecache.getlines(filename)
    names = [(found := _DEFINITION.match(text)) and found[1] for text in lines]
    return [
        ".".join(filter(None, (names[each - 1] for each in (*reversed(outer), number))))
        for number, outer in enclosing_lines(lines).items()
    ]


def _function_of(qualified_name: str) -> str:
    """Name the function. A lambda or a comprehension belongs to the code around it."""
    names = [name for name in qualified_name.split(".") if not name.startswith("<")]
    return ".".join(names) or "<module>"
