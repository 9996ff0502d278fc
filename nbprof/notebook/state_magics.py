"""The magics that look at the process as it is now."""

from __future__ import annotations

from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_magic, magics_class, no_var_expand
from IPython.display import display

import nbprof
from nbprof.notebook.cell_history import CellHistory


@magics_class
class StateMagics(Magics):
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._history = CellHistory(shell)

    @line_magic
    @no_var_expand
    def gpustate(self, line: str) -> None:
        """Show the driver, the primary contexts and the devices, and which cell changed them.

        This initialises nothing and creates no context. The data is nbprof.state().
        """
        if line.partition("#")[0].strip():
            raise UsageError("%gpustate takes no arguments")
        display(nbprof.state())

    @line_magic
    @no_var_expand
    def gpumemory(self, line: str) -> None:
        """%gpumemory [--cpu] [--release]

        Show who holds device memory. The data is nbprof.memory(). Straight after a cell ran out
        of memory, show how to make room.

        --cpu      list host tensors too
        --release  first drop the stored tracebacks and outputs that hold such memory,
                   collect garbage and empty PyTorch's cache; your variables are never touched
        """
        from nbprof.api.holders import memory, memory_after_release, memory_at_failure

        flags = set(line.partition("#")[0].split())
        if unknown := flags - {"--cpu", "--release"}:
            raise UsageError(f"%gpumemory takes --cpu and --release, not {' '.join(unknown)}")
        look = memory_after_release if "--release" in flags else memory
        # No local may hold the error, or a release could not free its frames.
        display((not flags and memory_at_failure(self._last_error)) or look(cpu="--cpu" in flags))

    @property
    def _last_error(self) -> BaseException | None:
        return getattr(self.shell.last_execution_result, "error_in_exec", None)  # type: ignore[union-attr]

    def close(self) -> None:
        from nbprof.gpu.monitor import shared_monitor

        self._history.close()
        shared_monitor().close()
