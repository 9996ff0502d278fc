"""The pieces of code to be timed, made from functions or from a cell's text."""

from __future__ import annotations

import ast
import inspect
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from nbprof.errors import OptionError
from nbprof.experiments.timing.cell_function import as_function
from nbprof.experiments.timing.options import TimingOptions
from nbprof.units import elided

_SEPARATOR = re.compile(r"^[ \t]*#[ \t]*vs\.?[ \t]*$", re.MULTILINE | re.IGNORECASE)
_LONGEST_NAME = 60


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    function: Callable[..., Any]
    is_from_text: bool = False
    """If so, it returns its result and its variables, so that JAX's work can be waited for."""
    outputs: frozenset[str] = frozenset()
    """The variables that it passes as `out=`, and so is meant to change."""


def from_functions(functions: Sequence[object], options: TimingOptions) -> list[Candidate]:
    if not functions:
        raise OptionError("timeit needs at least one function")
    candidates = []
    for function in functions:
        if not callable(function):
            kind = type(function).__name__
            raise OptionError(f"timeit takes functions, such as lambda: a @ b, and not a {kind}")
        candidate = Candidate(_name_of(function), function)
        _check_signature(candidate, options)
        candidates.append(candidate)
    return _told_apart(candidates)


def from_cell(
    shell: Any, cell: str, first_line: int, variables: Mapping[str, Any], options: TimingOptions
) -> list[Candidate]:
    """Compile each part of the cell. `variables` are those of the scope that it is in."""
    parts, candidates = _SEPARATOR.split(cell), []
    swept = tuple(options.over or ())
    unused = set(swept)
    for name, text in zip(_names_of(parts), parts, strict=True):
        blank_lines = text[: len(text) - len(text.lstrip())].count("\n")
        source = "\n" * (first_line - 1 + blank_lines) + shell.transform_cell(text)
        first_line += text.count("\n")
        filename = shell.compile.cache(source)
        try:
            module = shell.transform_ast(shell.compile.ast_parse(source, filename))
            shell.compile(module, filename, "exec")  # Refuses `return` and `yield`, as a cell does.
        except SyntaxError as error:
            raise OptionError(f"line {error.lineno} is not valid Python: {error.msg}") from None
        if any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(module)):
            raise OptionError("`import *` cannot be timed; put it in a cell of its own")
        if not module.body:
            where = ' on each side of "# vs"' if parts[1:] else ""
            raise OptionError(f"there must be some code to time{where}")
        unused -= {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
        outputs = _outputs_in(module)
        function = as_function(module, filename, shell.user_global_ns, variables, swept)
        candidates.append(Candidate(name, function, is_from_text=True, outputs=outputs))
    if unused:
        raise OptionError(
            f"the code does not use {min(unused)}, so --over would change nothing; a function "
            "that needs it must be given it as an argument"
        )
    return _told_apart(candidates)


def _outputs_in(module: ast.Module) -> frozenset[str]:
    keywords = (node for node in ast.walk(module) if isinstance(node, ast.keyword))
    given = (each.value for each in keywords if each.arg == "out")
    return frozenset(each.id for each in given if isinstance(each, ast.Name))


def _names_of(parts: Sequence[str]) -> list[str]:
    """Name each part by the comment that it opens with, or by the lines that not all parts have."""
    texts = [list(filter(None, map(str.strip, p.splitlines()))) for p in parts]
    common = set(texts[0]).intersection(*texts)
    names = []
    for lines in texts:
        name = " ".join(
            line if line.endswith(":") else f"{line};"
            for line in [line for line in lines if line not in common] or lines
        )
        is_titled = lines and lines[0].startswith("#") and lines[0] not in common
        names.append(lines[0].lstrip("# ") if is_titled else name.rstrip(";"))
    return names


def _name_of(function: object) -> str:
    if isinstance(function, partial):
        return _name_of(function.func)
    name = getattr(function, "__name__", None)
    return name.strip("<>") if isinstance(name, str) else type(function).__name__


def _check_signature(candidate: Candidate, options: TimingOptions) -> None:
    function, swept = candidate.function, tuple(options.over or ())
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise OptionError(f"{candidate.name} cannot be timed, as calling it runs none of its code")
    try:
        inspect.signature(function, follow_wrapped=False).bind(**dict.fromkeys(swept))
    except TypeError as error:
        arguments = ", ".join(f"{name}=..." for name in swept)
        raise OptionError(f"cannot call {candidate.name}({arguments}): {error}") from None
    except ValueError:  # A built-in function may not say what it takes.
        pass


def _told_apart(candidates: Sequence[Candidate]) -> list[Candidate]:
    names = [elided(each.name, _LONGEST_NAME) for each in candidates]
    counts = Counter(names)
    return [
        replace(candidate, name=f"{name} ({number})" if counts[name] > 1 else name)
        for number, (name, candidate) in enumerate(zip(names, candidates, strict=True), 1)
    ]
