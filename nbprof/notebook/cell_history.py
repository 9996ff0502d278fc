"""Looking at the driver around every cell, so that a change can be traced to its cell."""

from __future__ import annotations

from typing import Any

from nbprof.gpu.history import HISTORY
from nbprof.model.origin import Origin

_LONGEST_SOURCE = 4000


class CellHistory:
    """Tells `HISTORY` which cell is running, and has it check the driver before and after each."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        HISTORY.look()
        HISTORY.running_code = self._running_cell
        # The cell that loads the extension can go on to use CUDA.
        running = shell.displayhook.exec_result
        self._last = _origin(running) if running else Origin(None, "")
        self._depth = int(running is not None)
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    def close(self) -> None:
        self._shell.events.unregister("pre_run_cell", self._before_cell)
        self._shell.events.unregister("post_run_cell", self._after_cell)
        HISTORY.running_code = None

    def _running_cell(self) -> Origin:
        if not self._depth:  # Only something that the last cell left running can act now.
            return Origin(self._last.cell, self._last.source, in_background=True)
        running = self._shell.displayhook.exec_result
        return _origin(running) if running and running.info.store_history else self._last

    def _before_cell(self, info: Any) -> None:
        if info.store_history or not self._depth:
            HISTORY.look()
            self._last, self._depth = Origin(None, info.raw_cell[:_LONGEST_SOURCE]), 0
        else:  # A cell is running this one, as %%capture does, and takes the blame.
            self._last = self._running_cell()
        self._depth += 1

    def _after_cell(self, result: Any) -> None:
        if result is not None and not result.info.raw_cell.strip():  # It had no pre_run_cell.
            return
        if result is not None and result.info.store_history:
            self._last = _origin(result)
        HISTORY.look()
        self._depth = max(0, self._depth - 1)


def _origin(result: Any) -> Origin:
    return Origin(result.execution_count, result.info.raw_cell[:_LONGEST_SOURCE])
