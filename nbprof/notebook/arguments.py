"""Parsing what follows a magic's name."""

from __future__ import annotations

import argparse
import dataclasses
import keyword
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from IPython.core.error import UsageError

import nbprof
from nbprof.errors import Error, OptionError
from nbprof.options import Options, Parser, add_options, takes_value

_FLAG = re.compile(r"\s*(--[\w=.+-]*)(?!\S)")
_VALUE = re.compile(r"""\s*(?:"[^"]*"|'[^']*'|\S)*""")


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


def options_help() -> str:
    return _parser(options=True, variable=False).format_help().strip()


def parse_cell_line(line: str) -> tuple[str | None, Options]:
    arguments = _parse(line, options=True, variable=True)
    return arguments.variable, Options.from_arguments(arguments)


def parse_options(line: str) -> Options:
    return Options.from_arguments(_parse(line, options=True, variable=False))


def parse_variable(line: str) -> str | None:
    variable: str | None = _parse(line, options=False, variable=True).variable
    return variable


def parse_statement_line(line: str) -> tuple[Options, str]:
    """Only the leading flags are options. The statement after them is left exactly as typed."""
    end = 0
    while flag := _FLAG.match(line, end):
        end = flag.end()
        if flag[1] == "--":
            return parse_options(line[: flag.start()]), line[end:].strip()
        if takes_value(flag[1]) and (value := _VALUE.match(line, end)):
            end = value.end()
    return parse_options(line[:end]), line[end:].strip()


def _parse(line: str, options: bool, variable: bool) -> argparse.Namespace:
    try:
        words = shlex.split(line, comments=True)
    except ValueError as error:
        raise OptionError(f"cannot read the options: {error}") from None
    return _parser(options, variable).parse_args(words)


def _parser(options: bool, variable: bool) -> Parser:
    parser = Parser(add_help=False, usage=argparse.SUPPRESS)
    if variable:
        parser.add_argument("variable", metavar="VAR", nargs="?", type=_variable_name)
    if options:
        add_options(parser)
    return parser


def _variable_name(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise argparse.ArgumentTypeError(f"{name!r} cannot be the name of a variable")
    return name
