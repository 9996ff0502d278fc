"""Following a training loop: its batches, updates, evaluations, checkpoints and workers."""

from __future__ import annotations

import dis
import threading
import weakref
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from nbprof import clock
from nbprof.capture.backends.base import Requests
from nbprof.capture.backends.pytorch import private
from nbprof.capture.backends.pytorch.workers import WorkerLogs
from nbprof.capture.lines.hook import Watch, Watches
from nbprof.capture.logs import Logs
from nbprof.model.roles import OWN_SPAN_NAMES, Role

_MOST_MODULES = 100
_HOOKS = -1
"""Stands for all the optimizers that one backward pass steps from its hooks."""


class TrainingWatch:
    """Feeds the tracker's step counter, from the first followed thread to train."""

    def __init__(self, logs: Logs, requests: Requests, after_update: Callable[[Any], None]) -> None:
        """`after_update` is given each optimizer that has stepped."""
        self.step_watches = {
            private.OPTIMIZER_STEP: Watch(self._enter_optimizer, self._leave_optimizer),
            private.SCALER_STEP: Watch(self._enter_optimizer, self._leave_optimizer),
            private.BACKWARD: Watch(self._enter_backward, self._leave_backward),
            private.NEXT_BATCH: Watch(self._before_batch, self._after_batch),
        }
        self.worker_logs = WorkerLogs(logs.sources, logs.notes)
        self._logs, self._requests, self._after_update = logs, requests, after_update
        self._called_modules: set[int] = set()
        self._model: int | None = None
        self._thread: int | None = None
        self._optimizers: dict[int, tuple[weakref.ref[Any], int]] = {}
        self._optimizer = self._optimizer_depth = self._backward_depth = 0
        self._was_updated_by_hooks = False
        self._batch_came_at: int | None = None
        """The tracker's count of boundaries when the latest batch arrived."""

    def watches(self) -> Watches:
        return {
            **self.step_watches,
            **dict.fromkeys(private.START_WORKERS, Watch(self._enter_start, self._leave_start)),
            private.GENERATE: Watch(partial(self._open, Role.GENERATION), self._close),
            **dict.fromkeys(
                private.EVALUATIONS, Watch(partial(self._open, Role.EVALUATION), self._close)
            ),
            **dict.fromkeys(
                private.STOP_WORKERS, Watch(partial(self._open, Role.STOP_WORKERS), self._close)
            ),
            **dict.fromkeys(
                private.SAVES, Watch(partial(self._open, Role.CHECKPOINT), self._close)
            ),
        }

    def before_top_module(self, frame: FrameType) -> None:
        """Count the calls of the model, which are the steps of a loop that does not train."""
        steps = self._logs.steps
        if steps.has_run_backward:
            return
        module = id(private.called_module(frame))
        if self._model is None and module in self._called_modules:
            self._model = module
        elif self._model is None and len(self._called_modules) < _MOST_MODULES:
            self._called_modules.add(module)
        if module == self._model:
            steps.calls += 1
            self._after_step()

    def _enter_optimizer(self, frame: FrameType) -> None:
        if not private.is_optimizer_step(frame):
            return
        if self._backward_depth:  # On a GPU, hooks run on autograd's thread.
            self._was_updated_by_hooks = True
        elif self._is_counted():
            self._optimizer_depth += 1
            if self._optimizer_depth == 1:  # An optimizer that wraps another updates once.
                self._optimizer = self._number_of(private.stepped_optimizer(frame))

    def _leave_optimizer(self, frame: FrameType) -> None:
        if private.is_optimizer_step(frame) and not self._backward_depth and self._is_counted():
            self._optimizer_depth = max(0, self._optimizer_depth - 1)
            if not self._optimizer_depth:
                self._after_update(private.stepped_optimizer(frame))
                self._count_update(self._optimizer)

    def _enter_backward(self, _frame: FrameType) -> None:
        if self._is_counted():
            self._logs.steps.has_run_backward = True
            self._backward_depth += 1

    def _leave_backward(self, _frame: FrameType) -> None:
        if self._is_counted():
            self._backward_depth = max(0, self._backward_depth - 1)
            if self._was_updated_by_hooks and not self._backward_depth:
                self._was_updated_by_hooks = False
                self._count_update(_HOOKS)

    def _count_update(self, optimizer: int) -> None:
        self._logs.steps.update(optimizer)
        if self._logs.is_tracing:
            self._logs.updates_ns.append(clock.now_ns())
        self._after_step()

    def _after_step(self) -> None:
        self._logs.pace.add(self._logs.steps.count, clock.now_ns())
        self._requests.boundary(at_once=True)

    def _is_counted(self) -> bool:
        if self._thread is None and self._requests.this_thread():
            self._thread = threading.get_ident()
        return self._thread == threading.get_ident()

    def _number_of(self, optimizer: Any) -> int:
        """Tell optimizers apart without keeping them alive. A new one can reuse an old id."""
        known = self._optimizers.get(id(optimizer))
        if known is None or known[0]() is not optimizer:
            known = weakref.ref(optimizer), self._logs.steps.updates
            self._optimizers[id(optimizer)] = known
        return known[1]

    def _before_batch(self, frame: FrameType) -> None:
        logs = self._logs
        if self._requests.this_thread() or self._thread == threading.get_ident():
            # A batch is a step once code has run for it. Some trainers fetch several at once.
            logs.steps.batches += self._batch_came_at not in (None, logs.boundaries)
            logs.steps.begin_batch()
            workers = self.worker_logs
            workers.count = max(workers.count or 0, private.worker_count(frame))
            self._after_step()

    def _after_batch(self, frame: FrameType) -> None:
        has_returned = dis.opname[frame.f_code.co_code[frame.f_lasti]] == "RETURN_VALUE"
        self._batch_came_at = self._logs.boundaries if has_returned else None

    def _enter_start(self, frame: FrameType) -> None:
        if private.is_start_of_workers(frame):
            self._open(Role.START_WORKERS, frame)
            if self._requests.this_thread():
                self.worker_logs.before_start(private.started_loader(frame))

    def _leave_start(self, frame: FrameType) -> None:
        if private.is_start_of_workers(frame):
            self.worker_logs.after_start()
            self._close(frame)

    def _open(self, role: Role, frame: FrameType) -> None:
        logs = self._logs
        if logs.is_tracing and (recorder := self._requests.this_thread()):
            self._requests.boundary()
            logs.annotations.open(
                id(frame), recorder.thread_id, OWN_SPAN_NAMES[role], clock.now_ns(), role
            )

    def _close(self, frame: FrameType) -> None:
        self._logs.annotations.close(id(frame), clock.now_ns())
