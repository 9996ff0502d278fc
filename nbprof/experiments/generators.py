"""The global random number generators of Python, NumPy and PyTorch."""

from __future__ import annotations

import random
from collections.abc import Callable

import numpy as np

from nbprof.tensors.private import imported_torch


def random_state_restorer() -> Callable[[], None]:
    """Return a function that puts the generators back, so that rivals draw the same numbers."""
    python, numpy, torch = random.getstate(), np.random.get_state(), imported_torch()
    of_torch = [torch.default_generator, *torch.cuda.default_generators] if torch else []
    states = [(each, each.get_state()) for each in of_torch]

    def restore() -> None:
        random.setstate(python)
        np.random.set_state(numpy)
        for generator, state in states:
            generator.set_state(state)

    return restore
