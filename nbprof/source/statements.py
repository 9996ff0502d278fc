"""Splitting the user's text into statements, and finding those that made an object."""

from __future__ import annotations

import io
import linecache
import re
import sys
import tokenize
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from nbprof.model.facts import Statement
from nbprof.paths import short_path
from nbprof.shell import current_shell

_MAGIC = re.compile(r"\s*(\w+\s*=\s*)?[%!]\S")
_NO_CODE = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER)
_MOST_STATEMENTS = 50


def statements_in(file: str, lines: Sequence[str]) -> Iterator[Statement]:
    """List the logical lines, up to any that cannot be read."""
    code = "".join(f"{'' if _MAGIC.match(line) else line.lstrip()}\n" for line in lines)
    first = None
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(code).readline):
            if token.type == tokenize.NEWLINE and first:
                yield Statement(file, first, "\n".join(lines[first - 1 : token.end[0]]))
                first = None
            elif token.type not in (*_NO_CODE, tokenize.NEWLINE):
                first = first or token.start[0]


def statements_calling(names: Collection[str]) -> tuple[Statement, ...]:
    """Find the latest statements in the notebook or the script that call one of these."""
    if not names:
        return ()
    call = re.compile(rf"(?<!class )\b({'|'.join(map(re.escape, names))})\(")
    found = [
        statement
        for file, text in _texts()
        if call.search(text)
        for statement in statements_in(file, text.splitlines())
        if call.search(statement.text)
    ]
    return tuple(found[-_MOST_STATEMENTS:])


def _texts() -> Iterator[tuple[str, str]]:
    if shell := current_shell():
        yield from ((f"In[{n}]", t) for n, t in enumerate(shell.history_manager.input_hist_raw))
    elif path := getattr(sys.modules.get("__main__"), "__file__", None):
        yield short_path(path, sys.path), "".join(linecache.getlines(path))
