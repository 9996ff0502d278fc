"""Following a training loop: its batches, updates, evaluations, checkpoints and workers."""

from __future__ import annotations

import dis
import itertools
import threading
import weakref
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from nbprof import clock
from nbprof.capture.backends.base import Requests
from nbprof.capture.backends.pytorch import private
from nbprof.capture.backends.pytorch.accumulation import AccumulationWatch
from nbprof.capture.backends.pytorch.batch_sizes import BatchSizeLog
from nbprof.capture.backends.pytorch.facts import FactLog
from nbprof.capture.backends.pytorch.step_watch import StepWatch
from nbprof.capture.backends.pytorch.workers import WorkerLogs
from nbprof.capture.lines.hook import Watch, Watches
from nbprof.capture.logs import Logs
from nbprof.model.roles import OWN_SPAN_NAMES, Role
from nbprof.options import Options
from nbprof.steps import MOST_MODULES, Sign

_HOOKS = -1
"""Stands for all the optimizers that one backward pass steps from its hooks."""


class TrainingWatch:
    """Logs the signs of steps, from the first followed thread to train."""

    def __init__(
        self, options: Options, logs: Logs, requests: Requests, after_update: Callable[[Any], None]
    ) -> None:
        """`after_update` is given each optimizer that has stepped."""
        self.is_updated_by_hooks = False
        self.worker_logs = WorkerLogs(logs.sources, logs.notes)
        self._logs, self._requests, self._after_update = logs, requests, after_update
        self._accumulation = AccumulationWatch() if options.skip or options.steps else None
        self.sizes, self.facts = BatchSizeLog(logs), FactLog(logs)
        self._modules: dict[int, int] = {}
        self._called: int | None = None
        self._numbers = itertools.count()
        self._thread: int | None = None
        self._optimizers: dict[int, tuple[weakref.ref[Any], int]] = {}
        self._optimizer = self._optimizer_depth = self._backward_depth = 0
        self._was_updated_by_hooks = False
        self._batch_came_at: int | None = None
        """The count of boundaries when the latest batch arrived."""
        self._has_run_a_model = False
        """Since that batch arrived."""
        self._datasets: set[int] = set()
        """Those that the current step has fetched from."""
        self._fetches: set[int] = set()

    def watches(self) -> Watches:
        new_optimizer = (
            Watch(self._accumulation.on_new_optimizer) if self._accumulation else Watch()
        )
        return {
            private.OPTIMIZER_STEP: Watch(self._enter_optimizer, self._leave_optimizer),
            private.SCALER_STEP: Watch(self._enter_optimizer, self._leave_optimizer),
            private.BACKWARD: Watch(self._enter_backward, self._leave_backward),
            private.NEXT_BATCH: Watch(self._before_batch, self._after_batch),
            private.NEW_OPTIMIZER: new_optimizer,
            **dict.fromkeys(private.START_WORKERS, Watch(self._enter_start, self._leave_start)),
            **dict.fromkeys(private.DRAW_INDICES, Watch(leave=self.sizes.after_drawing)),
            private.NEW_EPOCH: Watch(self.facts.before_epoch),
            private.UPLOAD_TOKENS: Watch(self.sizes.before_upload),
            private.GENERATE: Watch(self._enter_generation, self._close),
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
        """Log the calls of modules, for as long as they may be the loop's steps."""
        self._has_run_a_model = True
        if self._logs.steps.counter.basis is Sign.CALL and not self._backward_depth:
            module = id(private.called_object(frame))
            if len(self._modules) < MOST_MODULES:
                self._modules.setdefault(module, len(self._modules))
            self._called = self._modules.get(module)
            if self._called is not None:
                self._add(Sign.CALL, self._called)
        if not self._backward_depth:
            self.sizes.before_top_module(frame)
            self.facts.before_top_module(frame)

    def after_top_module(self) -> None:
        if self._called is not None:
            self._logs.steps.add(Sign.RETURN, self._called)
            self._called = None

    def step_watch(self, torch: Any) -> StepWatch:
        """Hand over to what watches the steps from now on."""
        if self._fetches:  # It will not see this one end.
            self._logs.steps.add(Sign.BATCH)
        thread = self._thread or self._logs.thread
        return StepWatch(torch, self._logs, self._requests, thread, self._number_of, self._datasets)

    def close(self) -> None:
        if self._optimizer_depth:  # The recording is being stopped from the optimizer's hook.
            self._optimizer_depth = 0
            self._logs.steps.add(Sign.UPDATE, self._optimizer)
        self.worker_logs.close()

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
        # With no depth, the recording began inside this update.
        is_open = self._optimizer_depth and not self._backward_depth
        if is_open and private.is_optimizer_step(frame) and self._is_counted():
            self._optimizer_depth -= 1
            if not self._optimizer_depth:
                self._after_update(optimizer := private.stepped_optimizer(frame))
                self.facts.after_update(optimizer)
                self._add(Sign.UPDATE, self._optimizer)

    def _enter_backward(self, _frame: FrameType) -> None:
        if self._is_counted():
            self._backward_depth += 1
            self.facts.before_backward()
            if self._backward_depth == 1 and (accumulation := self._accumulation_if_it_matters()):
                accumulation.before_backward()

    def _leave_backward(self, _frame: FrameType) -> None:
        if not (self._backward_depth and self._is_counted()):
            return
        self._backward_depth -= 1
        if self._backward_depth:
            return
        self._has_run_a_model = True
        if self._was_updated_by_hooks:
            self._was_updated_by_hooks, self.is_updated_by_hooks = False, True
            self._add(Sign.UPDATE, _HOOKS)
        elif (
            accumulation := self._accumulation_if_it_matters()
        ) and accumulation.is_accumulating():
            self._logs.steps.add(Sign.ACCUMULATION)
        else:
            self._logs.steps.add(Sign.BACKWARD)

    def _accumulation_if_it_matters(self) -> AccumulationWatch | None:
        return self._accumulation if self._logs.steps.counter.basis is Sign.BATCH else None

    def _add(self, sign: Sign, source: int = 0) -> None:
        self._requests.boundary(at_once=self._logs.steps.add(sign, source))

    def _is_counted(self) -> bool:
        if self._thread is None and self._requests.this_thread():
            self._thread = threading.get_ident()
        return self._thread == threading.get_ident()

    def _number_of(self, optimizer: Any) -> int:
        """Tell optimizers apart without keeping them alive. A new one can reuse an old id."""
        known = self._optimizers.get(id(optimizer))
        if known is None or known[0]() is not optimizer:
            known = weakref.ref(optimizer), next(self._numbers)
            self._optimizers[id(optimizer)] = known
        return known[1]

    def _before_batch(self, frame: FrameType) -> None:
        if not (self._requests.this_thread() or self._thread == threading.get_ident()):
            return
        steps, count = self._logs.steps, self._logs.steps.count
        # Some trainers fetch several batches at once, and some loops take one from each loader.
        has_code_run = self._batch_came_at not in (None, self._logs.boundaries)
        iterator = private.called_object(frame)
        dataset = id(private.fetched_dataset(iterator))
        if has_code_run and (self._has_run_a_model or dataset in self._datasets):
            steps.add(Sign.BATCH_USED)
            self._datasets.clear()
        self._datasets.add(dataset)
        self._fetches.add(id(frame))
        steps.add(Sign.FETCH)
        workers = self.worker_logs
        workers.count = max(workers.count or 0, private.worker_count(iterator))
        self._requests.boundary(at_once=steps.count != count)
        self._logs.stop.before_a_batch(iterator)

    def _after_batch(self, frame: FrameType) -> None:
        if id(frame) in self._fetches:
            self._fetches.remove(id(frame))
            self._batch_came_at, self._has_run_a_model = None, False
            if dis.opname[frame.f_code.co_code[frame.f_lasti]] == "RETURN_VALUE":
                self._batch_came_at = self._logs.boundaries
                self._logs.steps.add(Sign.BATCH)
                self.sizes.after_batch(frame)
            else:
                self.sizes.after_epoch(frame)

    def _enter_generation(self, frame: FrameType) -> None:
        self._open(Role.GENERATION, frame)
        if self._requests.this_thread():
            self.sizes.before_generation(frame)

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
