"""Finds the roots from which the user's memory is reachable, and drops those that are IPython's."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from typing import Any

from nbprof.model.holders import HolderKind

TRACEBACK = "the last traceback"
_RECENT_OUTPUTS = ("_", "__", "___")
_NUMBERED_OUTPUT = re.compile(r"_(\d+)")
_LAST_ERROR = ("last_exc", "last_value", "last_traceback", "last_type")


@dataclass(frozen=True, eq=False)
class Root:
    name: str
    kind: HolderKind
    value: object


def namespace(shell: Any) -> dict[str, Any]:
    variables: dict[str, Any] = shell.user_ns if shell else vars(sys.modules["__main__"])
    return variables


def find_roots(shell: Any, error: BaseException | None) -> list[Root]:
    """List the variables, outputs and tracebacks. `error` is one that is still being raised."""
    variables = {
        name: value
        for name, value in namespace(shell).copy().items()
        if type(name) is str and not (shell and _is_ipythons(shell, name, value))
    }
    roots = [Root(name, "variable", value) for name, value in variables.items()]
    if shell:
        roots += [Root(f"Out[{n}]", "output", value) for n, value in _outputs(shell).copy().items()]
        roots += [Root(n, "output", getattr(shell.displayhook, n)) for n in _RECENT_OUTPUTS]
    errors = [error, *(getattr(sys, name, None) for name in _LAST_ERROR)]
    errors += [getattr(owner, name, None) for owner, name in _ipythons_errors(shell)]
    return roots + [Root(TRACEBACK, "traceback", each) for each in errors if each is not None]


def drop(shell: Any, root: Root) -> None:
    """Remove IPython's references to an output or a traceback. The user's own names stay."""
    if root.kind == "traceback":
        for name in _LAST_ERROR:
            vars(sys).pop(name, None)
        for owner, name in _ipythons_errors(shell):
            setattr(owner, name, None)
        return
    for name, value in shell.user_ns.copy().items():
        if value is root.value and _is_ipythons(shell, name, value):
            del shell.user_ns[name]
    for cache in (shell.user_ns_hidden, _outputs(shell)):
        for key in [key for key, value in cache.items() if value is root.value]:
            del cache[key]
    for name in _RECENT_OUTPUTS:
        if getattr(shell.displayhook, name) is root.value:
            setattr(shell.displayhook, name, "")  # As in a new shell.
            if name not in shell.user_ns:
                shell.push({name: ""}, interactive=False)
    if (last := shell.last_execution_result) and last.result is root.value:
        last.result = None


def _outputs(shell: Any) -> dict[int, Any]:
    outputs: dict[int, Any] = shell.history_manager.output_hist
    return outputs


def _is_ipythons(shell: Any, name: str, value: object) -> bool:
    """Whether IPython's output cache set this name. Hidden start-up variables are the user's."""
    is_output = name in (*_RECENT_OUTPUTS, "Out", "_oh") or _NUMBERED_OUTPUT.fullmatch(name)
    return bool(is_output) and name in shell.user_ns_hidden and shell.user_ns_hidden[name] is value


def _ipythons_errors(shell: Any) -> list[tuple[Any, str]]:
    if not shell:
        return []
    places = [(shell.InteractiveTB, "tb"), (shell.last_execution_result, "error_in_exec")]
    return [(owner, name) for owner, name in places if owner is not None]
