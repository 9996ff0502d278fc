"""Telling what the cell does from what Python and PyTorch do to make it run."""

from __future__ import annotations

import sys
import threading
from traceback import walk_stack

from nbprof.source.sources import Sources

_MACHINERY = (
    *("importlib", "tempfile", "platform", "ctypes.util", "matplotlib.font_manager"),
    *("torch._dynamo.output_graph", "torch._dynamo.convert_frame", "torch._inductor", "triton"),
    *("numba", "torch.utils.cpp_extension", "torch.utils.data", "torch.multiprocessing"),
    *("multiprocessing.queues", "multiprocessing.resource_sharer", "multiprocessing.util"),
    *("nbprof.capture", "nbprof.gpu"),
)
"""Imports, compilers, workers' plumbing and our own profiler."""
_FETCHER = "torch.utils.data._utils.fetch"
"""What this calls is the data set, and so is the cell's again."""


class Callers:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self.earlier_threads = set(threading.enumerate()) - {threading.current_thread()}
        self._earlier_ids = {each.ident for each in self.earlier_threads}

    def is_the_cell(self) -> bool:
        """Judge the running call by its frames. A guard by path would break the compilers."""
        if threading.get_ident() in self._earlier_ids:
            return False
        for frame, _ in walk_stack(sys._getframe()):
            module = f"{frame.f_globals.get('__name__')}."
            if module == f"{_FETCHER}." or self._sources.is_user_code(frame.f_code):
                break
            if module.startswith(tuple(f"{each}." for each in _MACHINERY)):
                return False
        return True
