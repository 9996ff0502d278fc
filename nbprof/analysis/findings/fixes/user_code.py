"""Finding the statements that a fix would change."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator
from functools import cache

from nbprof.analysis.findings.fixes.edits import Edit, Fix, Parsed, followed_by
from nbprof.model.facts import Named, Statement
from nbprof.model.lines import WITHHELD, enclosing_lines
from nbprof.model.origin import SourceLine
from nbprof.model.trace import Trace
from nbprof.source.statements import statements_in

_LOOP = re.compile(r"\s*(async\s+)?(for|while)\b")
_FUNCTION = re.compile(r"\s*(async\s+)?def\b")


class UserCode:
    """The text of a live recording. A file of another tool's has none, and so gets no fix."""

    def __init__(self, trace: Trace) -> None:
        log = trace.line_log if trace.is_live else None
        self._facts, self._cells = trace.facts, log.cells if log else {}
        self.lines = log.lines if log else ()
        """Those that ran."""
        self._edits: Fix = ()
        self._enclosing = cache(lambda file: enclosing_lines(self._cells.get(file, ())))
        self._statements_of = cache(lambda file: [*statements_in(file, self._cells.get(file, ()))])

    def after(self, fix: Fix) -> UserCode:
        """Give the code as it is once the fix has been made, with the lines' old numbers."""
        edited = copy.copy(self)
        edited._edits = followed_by(self._edits, fix)
        return edited

    def at(self, line: SourceLine | None) -> Parsed:
        """Parse the statement that holds the line."""
        if line is None or line not in self.lines:
            return Parsed(None)
        known = (*self._facts.statements, *self._statements_of(line.file))
        holding = (s for s in known if s.file == line.file and s.line <= line.line <= s.last_line)
        alone = None if line.file in self._cells else Statement(line.file, line.line, line.source)
        return Parsed(min(holding, key=lambda each: len(each.text), default=alone), self._edits)

    def header_of_loop(self, line: SourceLine) -> str:
        """Give the first line of the innermost loop around the line, or else that line."""
        header = next(self._loops_around(line), None)
        return line.source if header is None else self._cells[line.file][header - 1]

    def header_of_function(self, line: SourceLine) -> Parsed:
        """Parse the `def` around the line, or else that line."""
        number = self._function_around(line)
        found = (each for each in self._statements_of(line.file) if each.line == number)
        return Parsed(next(found, None)) if number else self.at(line)

    def loop_around(self, line: SourceLine | None) -> Parsed:
        """Parse the innermost loop around the line, with all its body."""
        header = next(self._loops_around(line), None)
        if line is None or header is None:
            return self.at(line)
        saved = (s for s in self._facts.statements if (s.file, s.line) == (line.file, header))
        cell = self._cells[line.file]
        last = max(n for n, outer in self._enclosing(line.file).items() if header in outer)
        block = Statement(line.file, header, "\n".join(cell[header - 1 : last]).rstrip())
        return Parsed(next(saved, block))

    def maker_of(self, made: Named | None, line: SourceLine | None, callee: str = "") -> Parsed:
        """Find the statement that made an object, by its variable, by the line, or as the only one.

        `callee` is the function that makes it, if not its class.
        """
        if made is None:
            return Parsed(None)
        name, here = callee or made.class_name, self.at(line)
        if here.calls(name):
            return here
        known = (Parsed(each, self._edits) for each in self._facts.statements)
        makers = [each for each in known if each.calls(name)]
        for wanted in ({made.variable}, here.names):
            if named := [each for each in makers if not wanted.isdisjoint(each.targets)]:
                return named[-1]
        is_one = len({tuple(each.targets) or each.text for each in makers}) == 1
        return makers[-1] if is_one and not (made.variable and makers[-1].targets) else Parsed(None)

    def before_the_loop(self, line: SourceLine | None, code: str) -> Fix:
        """Put code before the outermost loop around the line, or else before its statement."""
        statement = self.at(line).statement
        if statement is None:
            return ()
        number = min(self._loops_around(line), default=statement.line)
        return self.importing((Edit(statement.file, number, code),))

    def decorated(self, line: SourceLine, decorator: str) -> Fix:
        """Decorate the function that holds the line, unless it is a method or has a decorator."""
        cell, number = self._cells.get(line.file, ()), self._function_around(line)
        if number is None or "." in line.function or cell[max(number - 2, 0)].lstrip()[:1] == "@":
            return ()
        return (Edit(line.file, number, f"@{decorator}"),)

    def at_the_start(self, code: str) -> Fix:
        """Put code before the first line that ran."""
        top_level = [each for each in self.lines if _is_code(each) and each.function == "<module>"]
        own = (each for each in top_level if each.file == top_level[0].file)
        first = min(own, key=lambda each: each.line, default=None)
        return self.importing((Edit(first.file, first.line, code),) if first else ())

    def importing(self, fix: Fix) -> Fix:
        """Import PyTorch in the first cell that the fix changes, if the user has not."""
        if self._facts.has_torch_variable or not any("torch." in edit.code for edit in fix):
            return fix
        own = (each for each in self.lines if each.file == fix[0].file)
        first = min((e.line for e in own if _is_code(e)), default=fix[0].line)
        return (Edit(fix[0].file, min(first, fix[0].line), "import torch"), *fix)

    def _function_around(self, line: SourceLine) -> int | None:
        cell, headers = self._cells.get(line.file, ()), self._enclosing(line.file)
        return next((n for n in headers.get(line.line, ()) if _FUNCTION.match(cell[n - 1])), None)

    def _loops_around(self, line: SourceLine | None) -> Iterator[int]:
        """List the headers' numbers, from the innermost, within the line's own function."""
        cell = self._cells.get(line.file, ()) if line else ()
        for number in self._enclosing(line.file).get(line.line, ()) if line else ():
            if _FUNCTION.match(cell[number - 1]) or cell[number - 1] == WITHHELD:
                return
            if _LOOP.match(cell[number - 1]):
                yield number


def _is_code(line: SourceLine) -> bool:
    """Nothing may go above a cell magic's line, whose text a saved file leaves out."""
    return bool(line.source) and not line.source.startswith("%%")
