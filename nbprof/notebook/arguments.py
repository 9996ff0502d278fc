"""Parsing what follows a magic's name."""

from __future__ import annotations

import argparse
import dataclasses
import inspect
import keyword
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, TypeVar

from IPython.core.error import UsageError

import nbprof
from nbprof.errors import Error, OptionError
from nbprof.options import Options, Parser, add_options, takes_value

_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|(?<!\S)#.*""")
"""It starts a word. The group is quoted text, which has none."""
_WORD = r"""(?:"[^"]*"|'[^']*'|,\s*|\S)+"""
_FLAG = re.compile(rf"\s*(--[\w.+-]*)(={_WORD})?(?!\S)")
_VALUE = re.compile(rf"\s*{_WORD}")

Method = TypeVar("Method", bound=Callable[..., Any])


@contextmanager
def usage_errors() -> Iterator[None]:
    """IPython shows a UsageError as one line, and stops the cell."""
    try:
        yield
    except Error as error:
        raise UsageError(str(error)) from None


def with_baseline(options: Options, variables: Mapping[str, Any]) -> Options:
    """Look up the variable that --against names, now: the cell may be about to replace it."""
    if options.against is None:
        return options
    if not isinstance(baseline := variables.get(options.against), nbprof.Profile):
        raise OptionError(
            f"--against needs a variable that holds a Profile, unlike {options.against!r}"
        )
    return dataclasses.replace(options, against=baseline)


def with_help(parser: argparse.ArgumentParser) -> Callable[[Method], Method]:
    """Add the parser's options to a magic's docstring."""

    def decorate(method: Method) -> Method:
        method.__doc__ = f"{inspect.getdoc(method)}\n\n{parser.format_help().strip()}"
        return method

    return decorate


def parse_cell_line(line: str) -> tuple[str | None, Options]:
    arguments = _parse(line, options=True, variable=True)
    return arguments.variable, Options.from_arguments(arguments)


def parse_options(line: str) -> Options:
    return Options.from_arguments(_parse(line, options=True, variable=False))


def parse_variable(line: str) -> str | None:
    variable: str | None = _parse(line, options=False, variable=True).variable
    return variable


def parse_statement_line(line: str) -> tuple[Options, str]:
    flags, statement = split_statement(line, takes_value)
    return parse_options(flags), statement


def split_statement(line: str, takes_value: Callable[[str], bool]) -> tuple[str, str]:
    """Only the leading flags are options. The statement after them is left exactly as typed."""
    end = 0
    while flag := _FLAG.match(line, end):
        end = flag.end()
        if flag[1] == "--":
            return line[: flag.start()], line[end:].strip()
        if takes_value(flag[1]) and not flag[2] and (value := _VALUE.match(line, end)):
            end = value.end()
    return line[:end], line[end:].strip()


def quoted_words(line: str) -> list[str]:
    """Split a line up to any comment, and keep the quotes, for values that are Python."""
    return list(takewhile(lambda word: not word.startswith("#"), re.findall(_WORD, line)))


def _parse(line: str, options: bool, variable: bool) -> argparse.Namespace:
    try:
        words = shlex.split(_COMMENT.sub(r"\1", line))
    except ValueError as error:
        raise OptionError(f"cannot read the options: {error}") from None
    return (profiling_parser if options else new_parser)(variable).parse_args(words)


def new_parser(takes_variable: bool) -> Parser:
    parser = Parser(add_help=False, usage=argparse.SUPPRESS)
    if takes_variable:
        parser.add_argument("variable", metavar="VAR", nargs="?", type=_variable_name)
    return parser


def profiling_parser(takes_variable: bool) -> Parser:
    parser = new_parser(takes_variable)
    add_options(parser)
    return parser


def _variable_name(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise argparse.ArgumentTypeError(f"{name!r} cannot be the name of a variable")
    return name
