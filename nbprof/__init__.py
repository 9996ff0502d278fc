"""A GPU profiler that lives in the Jupyter notebook.

Importing this package imports no framework and touches no driver: every name loads on first use.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from nbprof.errors import Error

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from nbprof.api import (
        Comparison,
        Memory,
        Profile,
        State,
        Timings,
        Trials,
        WhatIf,
        annotate,
        compare,
        last,
        load,
        memory,
        merge,
        profile,
        signpost,
        state,
        step,
        timeit,
    )

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "Error",
    "Memory",
    "Profile",
    "State",
    "Timings",
    "Trials",
    "WhatIf",
    "annotate",
    "compare",
    "last",
    "load",
    "memory",
    "merge",
    "profile",
    "signpost",
    "state",
    "step",
    "timeit",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'nbprof' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module("nbprof.api"), name)
    return value


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: InteractiveShell) -> None:
    """Called by `%load_ext nbprof`."""
    from nbprof.notebook import extension

    extension.load(shell)


def unload_ipython_extension(shell: InteractiveShell) -> None:
    """Called by `%unload_ext nbprof` and `%reload_ext nbprof`."""
    from nbprof.notebook import extension

    extension.unload(shell)
