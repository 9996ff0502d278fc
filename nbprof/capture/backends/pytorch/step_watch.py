"""Seeing a loop's steps once the interpreter's hook is gone, at a cost of microseconds for each.

This is a recording's one use of a global optimizer hook. It is kept out of `torch.compile`.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from nbprof import clock
from nbprof.capture.backends.base import Requests
from nbprof.capture.backends.pytorch import private
from nbprof.capture.lines.interrupts import is_from_a_signal_handler
from nbprof.capture.logs import Logs
from nbprof.patching import wrap
from nbprof.steps import Sign
from nbprof.tensors.private import is_inside_backward


class StepWatch:
    def __init__(
        self,
        torch: Any,
        logs: Logs,
        requests: Requests,
        thread: int,
        number_of: Callable[[Any], int],
        datasets: set[int],
    ) -> None:
        """`number_of` tells optimizers apart. The current step has fetched from `datasets`."""
        self._torch, self._logs, self._requests, self._thread = torch, logs, requests, thread
        self._number_of, self._datasets = number_of, datasets
        self._run, self._is_fetching = logs.steps.run, False

    def install(self, undo: ExitStack) -> None:
        torch, optimizers = self._torch, sys.modules["torch.optim.optimizer"]
        hook = private.never_compiled(torch, self._hook())
        undo.callback(optimizers.register_optimizer_step_post_hook(hook).remove)
        wrap(undo, private.loader_iterator_class(torch), "__next__", self._fetch)
        private.hide_from_dynamo(torch, [StepWatch._fetch], with_callees=False)
        private.hide_from_dynamo(torch, [StepWatch._add])
        if self._logs.stop.is_due and not self._logs.stop.has_a_loader:
            wrap(undo, torch.nn.Module, "__call__", self._call)

    def _hook(self) -> Callable[..., None]:
        run, now_ns, this_thread = self._run, clock.now_ns, threading.get_ident
        # Only the main thread is polled, so any other needs a checkpoint after its steps.
        main_thread = self._thread if self._thread == threading.main_thread().ident else None
        usual_id, usual = 0, None

        def after_update(optimizer: Any, _args: object, _kwargs: object) -> None:
            nonlocal usual_id, usual
            if (
                usual
                and run.usual is usual
                and id(optimizer) == usual_id
                and this_thread() == main_thread
            ):
                run.end_step(now_ns())
            elif this_thread() == self._thread and not is_inside_backward(self._torch):
                self._add(Sign.UPDATE, self._number_of(optimizer))
                usual_id, usual = id(optimizer), run.usual if run.basis is Sign.UPDATE else None
                self._logs.stop.after_an_update()

        return after_update

    def _fetch(self, original: Any, iterator: Any) -> Any:
        __tracebackhide__ = True
        if self._is_fetching or threading.get_ident() != self._thread:
            return original(iterator)
        if self._run.usual and self._run.basis is not Sign.BATCH:
            self._run.open_samples += private.batch_size(iterator) or 0
            return original(iterator)
        self._logs.stop.before_a_batch(iterator)
        dataset = id(private.fetched_dataset(iterator))
        if dataset in self._datasets:
            self._datasets.clear()
            self._add(Sign.BATCH_USED)
        self._datasets.add(dataset)
        self._add(Sign.FETCH)
        self._is_fetching = True
        try:
            batch = original(iterator)
        except StopIteration:
            self._datasets.clear()
            raise
        finally:
            self._is_fetching = False
        self._add(Sign.BATCH, samples=private.batch_size(iterator))
        return batch

    def _call(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._torch.compiler.is_compiling() and threading.get_ident() == self._thread:
            self._logs.stop.before_a_model()
        return original(*args, **kwargs)

    def _add(self, sign: Sign, source: int = 0, samples: int | None = None) -> None:
        try:
            if self._run.usual:
                self._run.add(sign, source, samples)
            else:
                self._logs.steps.add(sign, source, samples)
            if sign is not Sign.BATCH:
                self._requests.boundary()
        except Exception as fault:
            if is_from_a_signal_handler(fault):
                raise
            self._logs.faults.add("watch the steps", fault)
