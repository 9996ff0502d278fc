"""The magics that look at the process and change nothing."""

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

    def close(self) -> None:
        from nbprof.gpu.monitor import shared_monitor

        self._history.close()
        shared_monitor().close()
