"""The PyTorch functions whose calls the tracker follows, and what each call means."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from nbprof import clock
from nbprof.capture.hooks.listener import Watch
from nbprof.capture.pytorch import private
from nbprof.capture.pytorch.module_names import ModuleNames
from nbprof.capture.steps import StepCounter
from nbprof.capture.tracker import Tracker


class Watches:
    def __init__(
        self, tracker: Tracker, steps: StepCounter, on_import: Callable[[Any], None]
    ) -> None:
        self.graph_replays = 0
        self._tracker, self._steps, self._on_import = tracker, steps, on_import
        self._module_names = ModuleNames()

    def by_function(self) -> dict[tuple[str, str], Watch]:
        return {
            private.TORCH_IMPORT: Watch(leave=self._after_import),
            private.CUDA_INIT: Watch(leave=self._after_cuda_init),
            private.MODULE_CALL: Watch(self._enter_module, self._leave_module),
            private.OPTIMIZER_STEP: Watch(self._enter_optimizer, self._leave_optimizer),
            private.GRAPH_REPLAY: Watch(leave=self._after_graph_replay),
        }

    def _after_import(self, _frame: FrameType) -> None:
        torch = sys.modules.get("torch")
        if hasattr(torch, "compiler"):  # Else the import is failing.
            self._on_import(torch)
            self._tracker.boundary(at_once=True)

    def _after_cuda_init(self, _frame: FrameType) -> None:
        self._tracker.boundary(at_once=self._tracker.traced_from_ns is None)

    def _enter_module(self, frame: FrameType) -> None:
        tracker = self._tracker
        tracker.boundary()
        if tracker.traced_from_ns is not None and (recorder := tracker.this_thread()):
            name = self._module_names.of(frame)
            tracker.modules.open(id(frame), recorder.thread_id, name, clock.now_ns())

    def _leave_module(self, frame: FrameType) -> None:
        self._tracker.modules.close(id(frame), clock.now_ns())

    def _enter_optimizer(self, _frame: FrameType) -> None:
        if self._tracker.this_thread():
            self._steps.enter_optimizer()

    def _leave_optimizer(self, _frame: FrameType) -> None:
        if self._tracker.this_thread():
            self._steps.leave_optimizer()
            self._tracker.boundary(at_once=True)

    def _after_graph_replay(self, _frame: FrameType) -> None:
        self.graph_replays += 1
        self._tracker.boundary()
