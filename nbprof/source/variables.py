"""The user's global variables, which give objects the names that the user knows them by."""

from __future__ import annotations

import sys
from typing import Any


def global_variables() -> dict[str, Any]:
    """Names with a leading underscore are IPython's own."""
    variables = dict(getattr(sys.modules.get("__main__"), "__dict__", {}))
    return {name: value for name, value in variables.items() if str(name)[:1] != "_"}


def names_of(value: object) -> tuple[str, str | None]:
    """Name its class, and its variable if it has one."""
    held = (name for name, each in global_variables().items() if each is value is not None)
    return type(value).__name__, next(held, None)
