"""Seeing the steps, the waits for batches and the validations of `fit`, `evaluate` and `predict`.

All three back ends report to the same list of callbacks, so a few of its methods are wrapped.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from nbprof import clock
from nbprof.capture.keras import private
from nbprof.capture.keras.facts import Batches, batches_of, rows_of, run_facts
from nbprof.capture.keras.layers import with_layers
from nbprof.capture.lines.hook import Watch, Watches
from nbprof.capture.logs import Logs
from nbprof.capture.stopping import Stopped
from nbprof.model.facts import KerasRun
from nbprof.model.roles import OWN_SPAN_NAMES, Role
from nbprof.model.run import RunLength
from nbprof.patching import Wrapper, wrap, wrap_by_name
from nbprof.source.statements import statements_calling

if TYPE_CHECKING:
    from nbprof.model.trace import Trace

_TASK = "follow Keras"
_LOOPS = {
    "train": ("fit", "train"),
    "test": ("evaluate", "evaluation"),
    "predict": ("predict", "prediction"),
}
"""By the word in a callback's name, the model's method and the kind of its steps."""
_FETCHES_IN_PYTHON = ("JAXEpochIterator", "TorchEpochIterator")


class KerasWatch:
    def __init__(
        self,
        logs: Logs,
        mark_step: Callable[[str, int | None, None], None],
        count_update: Callable[[int], None],
    ) -> None:
        self._logs, self._patches = logs, ExitStack()
        self._mark_step, self._count_update = mark_step, count_update
        self._wrapped: set[object] = set()
        self._loops: list[tuple[str, weakref.ref[Any]]] = []
        """Those that have begun, each with its callbacks. Any but the first is a validation."""
        self._models = weakref.WeakValueDictionary[int, Any]()
        self._run: KerasRun | None = None
        self._validations: dict[KerasRun | None, KerasRun] = {}
        self._ns_by_run, self._latest_ns = Counter[KerasRun | None](), 0
        self._batches, self._first_batch, self._marks = Batches(), 0, 0

    def watches(self) -> Watches:
        return {private.CALLBACKS_IMPORT: Watch(leave=lambda _: self._install())}

    def open(self, has_a_hook: bool) -> None:
        """With a hook, that tells when Keras is imported."""
        if private.CALLBACKS in sys.modules or not has_a_hook:
            self._install()

    def close(self) -> None:
        self._patches.close()

    def added_to(self, trace: Trace) -> Trace:
        for run, _ in self._ns_by_run.most_common(1):
            made = statements_calling(("compile", "map"))
            statements = tuple(dict.fromkeys((*trace.facts.statements, *made)))
            facts = replace(trace.facts, keras=run, keras_validation=self._validations.get(run))
            trace = replace(trace, facts=replace(facts, statements=statements))
        has_layers = trace.provenance.is_xla and private.back_end()
        return with_layers(trace, self._models.values()) if has_layers else trace

    def _install(self) -> None:
        wrappers: dict[str, Wrapper] = {
            private.NEW_EPOCH: self._new_epoch,
            private.MADE_BATCH: self._made_batch,
        }
        if private.back_end() == "torch":
            wrappers[private.UPDATE] = self._update
        for loop in _LOOPS:
            on = f"{private.CALLBACKS}:CallbackList.on_{loop}"
            wrappers |= {
                f"{on}_begin": partial(self._begin, loop),
                f"{on}_end": self._end,
                f"{on}_batch_begin": self._begin_batch,
                f"{on}_batch_end": partial(self._end_batch, loop),
            }
        if private.CALLBACKS not in self._wrapped:
            self._wrapped.add(private.CALLBACKS)
            wrap_by_name(self._patches, wrappers)

    @property
    def _is_ours(self) -> bool:
        return threading.get_ident() == self._logs.thread

    def _begin(self, loop: str, original: Any, callbacks: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if self._is_ours:
            # A loop that raised never ended, and is no longer among the callers.
            self._loops = [each for each in self._loops if private.loop_of(each[1]())]
            if self._loops:
                self._open(len(self._loops), Role.EVALUATION)
            else:
                self._latest_ns = clock.now_ns()
            self._loops.append((loop, weakref.ref(callbacks)))
        return original(callbacks, *args, **kwargs)

    def _end(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if self._is_ours and self._loops:
            self._loops.pop()
            self._logs.annotations.close((self, len(self._loops)), clock.now_ns())
        return original(*args, **kwargs)

    def _update(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Keras's optimizers are not PyTorch's, so outside `fit` nothing else sees their steps."""
        __tracebackhide__ = True
        result = original(optimizer, *args, **kwargs)
        if self._is_ours and not self._loops:
            self._count_update(id(optimizer))
        return result

    def _new_epoch(self, original: Any, epochs: Any) -> Any:
        __tracebackhide__ = True
        if self._is_ours and self._loops:
            with self._logs.faults.contained(_TASK):
                self._ask_about(epochs)
        return original(epochs)

    def _ask_about(self, epochs: Any) -> None:
        (loop, reference), kind = self._loops[-1], type(epochs)
        callbacks: Any = reference()
        if len(self._loops) > 1:
            self._validations[self._run] = run_facts(_LOOPS[loop][0], callbacks, epochs, None)
            return
        self._models[id(callbacks.model)] = callbacks.model
        self._batches = batches_of(epochs)
        self._run = run_facts(_LOOPS[loop][0], callbacks, epochs, self._batches.size)
        if epochs.num_batches:
            each_epoch = -(-int(epochs.num_batches) // self._run.steps_per_execution)
            self._logs.stop.length = RunLength(each_epoch * private.epochs_to_run(callbacks), "run")
        if kind.__name__ in _FETCHES_IN_PYTHON and kind not in self._wrapped:
            self._wrapped.add(kind)
            wrap(self._patches, kind, private.BATCHES, self._timed_batches)

    def _made_batch(self, original: Any, adapter: Any, batch: Any) -> Any:
        """A PyDataset tells its size only by its batches, perhaps on another thread."""
        __tracebackhide__ = True
        if len(self._loops) == 1:
            with self._logs.faults.contained(_TASK):
                size = max(rows_of(batch) or 0, self._batches.size or 0)
                self._batches = self._batches._replace(size=size or None)
        return original(adapter, batch)

    def _timed_batches(self, original: Any, epochs: Any) -> Iterator[Any]:
        __tracebackhide__ = True
        batches = iter(original(epochs))

        def fetch() -> Any:
            __tracebackhide__ = True
            with self._waiting():
                return next(batches, batches)

        return iter(fetch, batches)

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        if self._is_ours and self._loops:
            self._open("batch", Role.BATCH)
        try:
            yield
        finally:
            self._logs.annotations.close((self, "batch"), clock.now_ns())

    def _open(self, key: object, role: Role) -> None:
        if (logs := self._logs).is_tracing:
            name = OWN_SPAN_NAMES[role]
            logs.annotations.open((self, key), logs.main.thread_id, name, clock.now_ns(), role)

    def _begin_batch(self, original: Any, callbacks: Any, batch: int, *args: Any, **kw: Any) -> Any:
        __tracebackhide__ = True
        if self._is_ours and len(self._loops) == 1:
            self._first_batch, self._marks = batch, self._logs.steps.marks
        return original(callbacks, batch, *args, **kw)

    def _end_batch(
        self, loop: str, original: Any, callbacks: Any, batch: int, *args: Any, **kwargs: Any
    ) -> None:
        __tracebackhide__ = True
        original(callbacks, batch, *args, **kwargs)
        if self._is_ours and len(self._loops) == 1:
            earlier_ns, self._latest_ns = self._latest_ns, clock.now_ns()
            self._ns_by_run[self._run] += self._latest_ns - earlier_ns
            try:
                if self._marks == self._logs.steps.marks:  # Else a callback has marked the step.
                    samples = self._batches.samples_in(self._first_batch, batch)
                    self._mark_step(_LOOPS[loop][1], samples, None)
            except Stopped:
                private.restore_variables(callbacks.model)
                raise
