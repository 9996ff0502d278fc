"""Keeps the freeing of a deep autograd graph from overflowing the stack once we have read it.

PyTorch frees a graph in a loop. But by 2.13, a node that Python has seen keeps its Python object,
and such nodes free each other recursively: a chain of some 50,000 crashes the process.
"""

from __future__ import annotations

import threading


class DeferredRelease:
    """Lives as long as a node, and then lets go of that node's inputs from an outer loop."""

    _thread = threading.local()

    def __init__(self, inputs: list[object]) -> None:
        self._inputs = inputs

    def __del__(self) -> None:
        if (pending := getattr(self._thread, "pending", None)) is not None:
            pending += self._inputs
            return
        self._thread.pending = pending = self._inputs
        try:
            while pending:
                pending.pop()
        finally:
            self._thread.pending = None
