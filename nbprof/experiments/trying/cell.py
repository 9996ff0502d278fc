"""The cell to be tried, compiled once, and what its text says of it."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from typing import Any

from nbprof.errors import OptionError
from nbprof.experiments.trying.ending import Refusal

_MAGICS = ("run_line_magic", "run_cell_magic", "system", "getoutput")
_BRANCHES = (ast.If, ast.Try, ast.Match, ast.FunctionDef, ast.ClassDef, ast.Lambda)


class Cell:
    def __init__(self, shell: Any, text: str) -> None:
        blank_lines = text[: len(text) - len(text.lstrip())].count("\n")
        source = "\n" * (1 + blank_lines) + shell.transform_cell(text)  # The magic is line 1.
        running = shell.displayhook.exec_result
        number = getattr(running, "execution_count", None) or shell.execution_count
        filename = shell.compile.cache(source, number)
        try:
            self._tree = shell.transform_ast(shell.compile.ast_parse(source, filename))
            self.code = compile(self._tree, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        except SyntaxError as error:
            raise OptionError(f"line {error.lineno} is not valid Python: {error.msg}") from None
        if not self._tree.body:
            raise OptionError("there must be some code to try")
        self.variables: dict[str, Any] = shell.user_global_ns

    def check(self) -> None:
        """Refuse what runs outside Python, or outside this thread."""
        for node in ast.walk(self._tree):
            match node:
                case ast.Attribute(ast.Call(ast.Name("get_ipython")), name) if name in _MAGICS:
                    raise Refusal(
                        f"Line {node.lineno} is a magic or a shell command, which could not be "
                        "undone. Move it to another cell."
                    )
        if self.code.co_flags & inspect.CO_COROUTINE:
            raise Refusal("The cell uses `await`. Move those lines to another cell.")

    @property
    def imported_packages(self) -> set[str]:
        modules = [n.module or "" for n in ast.walk(self._tree) if isinstance(n, ast.ImportFrom)]
        plain = (n for n in ast.walk(self._tree) if isinstance(n, ast.Import))
        modules += [alias.name for node in plain for alias in node.names]
        return {each.partition(".")[0] for each in modules}

    @property
    def own_names(self) -> set[str]:
        """The variables that it assigns before it reads them, and so never uses as they are now."""
        is_assigned: dict[str, bool] = {}
        for name, is_store in _names_in_order(self._tree):
            is_assigned.setdefault(name, is_store)
        return {name for name in is_assigned if is_assigned[name]}

    def run(self) -> None:
        exec(self.code, self.variables)


def _names_in_order(node: ast.AST, is_sure: bool = True) -> Iterator[tuple[str, bool]]:
    """List the names as Python meets them, each with whether it is sure to be assigned there."""
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.Name(name, context):
            yield name, is_sure and isinstance(context, ast.Store)
        case ast.Assign(value=first) | ast.NamedExpr(value=first) | ast.For(iter=first):
            children = [first, *(each for each in children if each is not first)]
        case ast.AugAssign() | ast.AnnAssign():
            is_sure = False
    for child in children:
        yield from _names_in_order(child, is_sure and not isinstance(node, _BRANCHES))
