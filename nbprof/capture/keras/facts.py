"""Asking Keras about a run and its input."""

from __future__ import annotations

import math
import sys
from typing import Any, NamedTuple

from nbprof.capture.keras import private
from nbprof.model.facts import KerasRun
from nbprof.source.variables import names_of

_BATCHING = ("Batch", "ParallelBatch", "PaddedBatch")
_KEEPS_BATCHES = ("Map", "ParallelMap", "Prefetch", "Cache", "Options", "Take", "Repeat", "Shuffle")


class Batches(NamedTuple):
    """An epoch's batches. What is not known is None."""

    size: int | None = None
    number: int | None = None
    last_size: int | None = None

    def samples_in(self, first: int, last: int) -> int | None:
        if self.size is None:
            return None
        last = min(last, self.number - 1) if self.number else last
        missing = self.size - self.last_size if self.last_size and last + 1 == self.number else 0
        return int((last - first + 1) * self.size - missing)


def batches_of(epochs: Any) -> Batches:
    """`epochs` is Keras's iterator."""
    adapter = epochs.data_adapter
    kind, data = private.source_of(adapter)
    count = adapter.num_batches
    if kind == "other":
        return Batches(next(map(rows_of, private.first_batches(adapter)), None), count)
    if kind != "tf.data":
        last_size = None if kind == "PyDataset" else adapter.partial_batch_size
        return Batches(adapter.batch_size, count, last_size)
    stages = (each for each in private.stages_of(data) if each[0] not in _KEEPS_BATCHES)
    name, stage = next(stages, ("", None))
    if adapter.batch_size or name not in _BATCHING:
        return Batches(adapter.batch_size, count)
    size, samples = private.batching_of(stage)
    return Batches(size, count, samples % size if count == math.ceil(samples / size) else None)


def rows_of(batch: object) -> int | None:
    parts = sys.modules["keras"].tree.flatten(batch)
    return next((int(size) for each in parts for size in getattr(each, "shape", ())), None)


def run_facts(method: str, callbacks: Any, epochs: Any, batch_size: int | None) -> KerasRun:
    model, (kind, data) = callbacks.model, private.source_of(epochs.data_adapter)
    return KerasRun(
        *names_of(data),
        method=method,
        source=kind,
        batch_size=batch_size and int(batch_size),
        has_one_batch=bool(epochs.num_batches == 1),
        steps_per_execution=int(epochs.steps_per_execution),
        is_jitted=bool(model.jit_compile),
        runs_eagerly=bool(model.run_eagerly),
        stages=tuple(name for name, _ in private.stages_of(data)) if kind == "tf.data" else (),
        workers=int(data.workers) if kind == "PyDataset" else 1,
        is_stateful=_is_stateful(model),
    )


def _is_stateful(layer: Any) -> bool:
    return getattr(layer, "stateful", False) is True or any(
        map(_is_stateful, private.inner_layers(layer))
    )
