"""Editing a statement of the user's, and leaving the rest of its text as they typed it.

Each function returns a Fix, which is empty if the statement is unknown or not of the right form.
"""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from nbprof.errors import warnings_ignored
from nbprof.model.facts import Statement
from nbprof.model.lines import WITHHELD

_SECRET = re.compile(r"""(token|key|secret|password)\w*\s*=\s*[rbf]?["']""", re.IGNORECASE)


@dataclass(frozen=True)
class Edit:
    file: str
    line: int
    code: str
    replaces: Statement | None = None
    """Without one, the code goes before the line."""


Fix: TypeAlias = tuple[Edit, ...]


class Change(NamedTuple):
    words: str
    """What to do, as a clause such as "set `num_workers=2` on the DataLoader"."""
    fix: Fix = ()
    try_with: str = ""
    """The options with which `%%gputry` measures it."""

    @property
    def sentence(self) -> str:
        return f"{self.words[0].upper()}{self.words[1:]}."


def as_code(fix: Fix) -> str | None:
    def heading(edit: Edit) -> str:
        if edit.replaces is None:
            return f"# Before {edit.file} line {edit.line}:"
        last = edit.replaces.last_line
        lines = f"lines {edit.line} to {last}" if last > edit.line else f"line {edit.line}"
        return f"# In place of {edit.file} {lines}:"

    return "\n".join(f"{heading(edit)}\n{edit.code}" for edit in fix) or None


def followed_by(first: Fix, second: Fix) -> Fix:
    """Join two fixes, of which the second was made from the code as the first leaves it."""
    redone = {edit.replaces for edit in second} - {None}
    kept = (edit for edit in first if edit.replaces not in redone)
    return tuple(dict.fromkeys([*kept, *second]))


class Parsed:
    """A statement's syntax. `node` is None if it has none that can be edited."""

    def __init__(self, statement: Statement | None, earlier: Fix = ()) -> None:
        """Its text is as the `earlier` edits have left it."""
        self.statement = statement
        edited = (edit.code for edit in earlier if edit.replaces == statement)
        self.text = next(edited, _dedented(statement.text)) if statement else ""
        self.node: ast.stmt | None = None
        self.is_header = False
        if WITHHELD in self.text or _SECRET.search(self.text):  # A report may be shared.
            return
        for ending in ("", "\n pass"):
            try:
                with warnings_ignored():
                    self.body = ast.parse(self.text + ending).body
            except (SyntaxError, ValueError, RecursionError):
                continue
            self.node, self.is_header = next(iter(self.body), None), bool(ending)
            break

    @property
    def targets(self) -> list[str]:
        """The names that it assigns."""
        targets = self.node.targets if isinstance(self.node, ast.Assign) else []
        return [ast.unparse(each) for each in targets]

    @property
    def names(self) -> set[str]:
        """The names in it, both whole and in parts: "self.loader", "self" and "loader"."""
        return {
            name for each in re.findall(r"[\w.]+", self.text) for name in (each, *each.split("."))
        }

    def calls(self, name: str) -> list[ast.Call]:
        """List its calls of a function, class or method with this name."""
        nodes = (node for part in self.body for node in ast.walk(part)) if self.node else ()
        calls = (node for node in nodes if isinstance(node, ast.Call))
        return [c for c in calls if name == getattr(c.func, "attr", getattr(c.func, "id", None))]

    def source_of(self, node: ast.AST) -> str:
        return ast.get_source_segment(self.text, node) or ast.unparse(node)

    def replaced_by(self, code: str) -> Fix:
        if not (self.statement and self.node) or code == self.text:
            return ()
        return (Edit(self.statement.file, self.statement.line, code, self.statement),)

    def with_text(self, change: Callable[[str], str]) -> Fix:
        return self.replaced_by(change(self.text))

    def within(self, header: str) -> Fix:
        """Put it inside a `with` block."""
        if self.is_header:
            return ()
        return self.replaced_by(f"{header}\n{textwrap.indent(self.text, '    ')}")

    def with_arguments(
        self,
        calls: Sequence[ast.Call],
        arguments: Mapping[str, str | None],
        positions: Sequence[str] = (),
    ) -> Fix:
        """Set keyword arguments in these calls. `positions` names the callee's first parameters.

        An argument whose value is None is taken out.
        """
        changes = []
        for call in calls:
            if _is_opaque(call):
                return ()
            changes += self._changes(call, arguments, positions)
        return self._changed(changes)

    def with_suffix(self, calls: Sequence[ast.Call], suffix: str) -> Fix:
        return self._changed([(end, end, suffix) for _, end in map(self._span, calls)])

    def _changed(self, changes: Sequence[tuple[int, int, str]]) -> Fix:
        text = self.text.encode()
        for start, end, new in sorted(changes, reverse=True):
            text = text[:start] + new.encode() + text[end:]
        return self.replaced_by(text.decode())

    def _changes(
        self, call: ast.Call, arguments: Mapping[str, str | None], positions: Sequence[str]
    ) -> list[tuple[int, int, str]]:
        """List the ranges of bytes to replace, and their new text."""
        values: dict[str | None, ast.expr] = dict(zip(positions, call.args, strict=False))
        values |= {each.arg: each.value for each in call.keywords}
        spans = sorted([*map(self._span, call.args), *map(self._span, call.keywords)])
        changes, added = [], ""
        for name, value in arguments.items():
            if name in values and value is not None:
                changes.append((*self._span(values[name]), value))
            elif name in values:
                end = self._span(values[name])[1]
                previous_end = max((e for _, e in spans if e < end), default=None)
                changes += [(previous_end, end, "")] if previous_end else []
            elif value is not None:
                added += f", {name}={value}"
        # A value's span leaves out any brackets around it, so add at the call's own bracket.
        text, close = self.text.encode(), self._span(call)[1] - 1
        before = text[:close].rstrip().removesuffix(b",")
        at = spans[-1][1] if spans and b"#" in text[spans[-1][1] : close] else len(before)
        return [*changes, (at, at, added if spans else added.removeprefix(", "))]

    def _span(self, node: ast.expr | ast.keyword) -> tuple[int, int]:
        lengths = [len(line) + 1 for line in self.text.encode().split(b"\n")]
        start = sum(lengths[: node.lineno - 1]) + node.col_offset
        return start, sum(lengths[: (node.end_lineno or 1) - 1]) + (node.end_col_offset or 0)


def not_blocking(statement: Parsed) -> Fix:
    """Make its copies to the GPU asynchronous. One to the host would then be read too early."""
    calls = [*statement.calls("cuda"), *statement.calls("to")]
    if "cpu" in statement.text or not calls:
        return ()
    return statement.with_arguments(calls, {"non_blocking": "True"})


def _is_opaque(call: ast.Call) -> bool:
    """`*` and `**` may set any argument, and a bare generator can have no other beside it."""
    is_unpacked = any(isinstance(each, ast.Starred | ast.GeneratorExp) for each in call.args)
    return is_unpacked or any(each.arg is None for each in call.keywords)


def _dedented(text: str) -> str:
    indent = text[: len(text) - len(text.lstrip())]
    return "\n".join(line.removeprefix(indent) for line in text.split("\n")).rstrip()
