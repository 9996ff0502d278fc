"""Finding IPython without importing it."""

import os
import sys
from typing import Any


def current_shell() -> Any:
    """Return the running IPython shell, or None."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython() if get_ipython else None


def can_display() -> bool:
    """Whether there is a shell to display in. A forked child must not use its parent's."""
    shell = current_shell()
    session = getattr(getattr(shell, "kernel", None), "session", None)
    return shell is not None and getattr(session, "pid", os.getpid()) == os.getpid()


def can_update_displays() -> bool:
    """Whether outputs go to a notebook, and not to a terminal or to `%%capture`."""
    return can_display() and hasattr(current_shell().display_pub, "pub_socket")


def can_link() -> bool:
    """Whether an output can be linked to its kernel, which needs a page that outputs share.

    Colab gives each output a frame of its own. A link there would deliver nothing, and making one
    would turn on Colab's custom widget manager.
    """
    shell = current_shell()
    is_colab = any(base.__module__.startswith("google.colab") for base in type(shell).__mro__)
    return is_kernel() and not is_colab


def is_kernel() -> bool:
    """Whether the shell serves a notebook, and not a terminal."""
    return hasattr(current_shell(), "kernel")


def cell_is_running() -> bool:
    """Whether the shell is in a cell. Any thread may ask."""
    shell = current_shell()
    return shell is not None and shell.displayhook.exec_result is not None


def is_in_vs_code() -> bool:
    """Its Jupyter extension gives each kernel the path of its notebook."""
    return "__vsc_ipynb_file__" in getattr(current_shell(), "user_ns", ())
