"""Running code that a magic was handed as text."""

from __future__ import annotations

import ast
from typing import Any


class Statements:
    """Compiled first, so that neither compiling nor a syntax error is part of the profile."""

    def __init__(self, shell: Any, source: str, filename: str) -> None:
        module = shell.transform_ast(shell.compile.ast_parse(source, filename))
        self._last_expression = None
        if module.body and isinstance(last := module.body[-1], ast.Expr):
            module.body.pop()
            self._last_expression = shell.compile(ast.Expression(last.value), filename, "eval")
        self._body = shell.compile(module, filename, "exec")
        self._globals = shell.user_global_ns

    def run(self, local_ns: dict[str, Any] | None) -> Any:
        """Returns the value of the last statement if it is an expression."""
        __tracebackhide__ = True
        exec(self._body, self._globals, local_ns)
        if self._last_expression is None:
            return None
        return eval(self._last_expression, self._globals, local_ns)
