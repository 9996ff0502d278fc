"""Hearing of forks. Python cannot remove these handlers, so they outlast every recording."""

import os
from collections.abc import Callable


def after_each_fork(in_parent: Callable[[], None], in_child: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_parent=in_parent, after_in_child=in_child)
