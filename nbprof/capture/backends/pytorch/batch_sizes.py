"""Logging the size of each batch that a DataLoader delivers, or a model is given."""

from __future__ import annotations

import itertools
import sys
from dataclasses import dataclass, field
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from nbprof import clock
from nbprof.capture.backends.pytorch import private
from nbprof.capture.backends.pytorch.batch_contents import BatchContents
from nbprof.capture.logs import Logs
from nbprof.model.markers import BatchSize, SeenAt

_SPECULATION = ("assistant_model", "prompt_lookup_num_tokens", "assistant_early_exit")


@dataclass
class _Epoch:
    """One pass of one iterator over its DataLoader."""

    number: int
    drawn: dict[int, int] = field(default_factory=dict)
    """How many indices each batch has that is not yet delivered, by its position."""
    full_batches: int = 0
    other_batches: int = 0


class BatchSizeLog:
    """Counts samples by the sampler's indices, as a tensor's first dimension can be anything."""

    def __init__(self, logs: Logs) -> None:
        self._logs = logs
        self._epochs = WeakKeyDictionary[Any, _Epoch]()
        self._numbers = itertools.count()
        self._uploaded: tuple[int | None, int | None] = None, None
        """The tokens and the padding of the batch that was last moved off the host."""

    def after_drawing(self, frame: FrameType) -> None:
        """Keep the count until its batch is delivered. Workers draw their indices far ahead."""
        if drawn := private.drawn_indices(frame):
            position, count = drawn
            self._epoch_of(private.called_object(frame)).drawn[position] = count

    def after_batch(self, frame: FrameType) -> None:
        iterator = private.called_object(frame)
        epoch, (position, batch) = self._epoch_of(iterator), private.delivered_batch(frame)
        samples = epoch.drawn.pop(position, None)
        if self._logs.is_tracing:
            contents = BatchContents(sys.modules["torch"], batch)
            samples = samples or contents.samples or _by_first_dimension(iterator, epoch, contents)
            self._add("loader", epoch.number, samples, contents)

    def after_epoch(self, frame: FrameType) -> None:
        epoch = self._epochs.pop(private.called_object(frame), None)
        if epoch and self._logs.is_tracing:
            self._logs.batch_sizes.append(BatchSize(clock.now_ns(), "loader", epoch.number, 0))

    def before_top_module(self, frame: FrameType) -> None:
        if self._logs.is_tracing:
            contents = BatchContents(sys.modules["torch"], private.module_arguments(frame))
            self._add("model", id(private.called_object(frame)), contents.samples, contents)

    def before_embedding(self, frame: FrameType) -> None:
        """Note how much of a sequence a model really reads, whatever it was given."""
        sizes = self._logs.batch_sizes
        if sizes and sizes[-1].seen_at == "model":  # Only its first embedding.
            contents = BatchContents(sys.modules["torch"], private.module_arguments(frame))
            sizes.append(BatchSize(clock.now_ns(), "embedding", 0, elements=contents.elements))

    def before_upload(self, frame: FrameType) -> None:
        """Read a tokenizer's mask while it is still on the host."""
        contents = BatchContents(sys.modules["torch"], private.called_object(frame))
        if contents.padding is not None:
            self._uploaded = contents.tokens, contents.padding

    def before_generation(self, frame: FrameType) -> None:
        """Count the sequences here. The model itself is given a row for each of their beams."""
        contents = BatchContents(sys.modules["torch"], private.generation_arguments(frame))
        copies = private.generation_setting(frame, "num_return_sequences") or 1
        guesses = any(private.generation_setting(frame, name) is not None for name in _SPECULATION)
        sequences = contents.samples and contents.samples * copies
        self._add("speculation" if guesses else "generate", 0, sequences, contents)

    def _add(self, at: SeenAt, source: int, samples: int | None, contents: BatchContents) -> None:
        (tokens, padding), self._uploaded = self._uploaded, (None, None)
        if contents.padding is not None or tokens != contents.tokens:
            padding = contents.padding
        counts = samples, contents.tokens, padding, contents.elements, contents.leading_dimension
        self._logs.batch_sizes.append(BatchSize(clock.now_ns(), at, source, *counts))

    def _epoch_of(self, iterator: Any) -> _Epoch:
        if iterator not in self._epochs:
            self._epochs[iterator] = _Epoch(next(self._numbers))
        return self._epochs[iterator]


def _by_first_dimension(iterator: Any, epoch: _Epoch, contents: BatchContents) -> int | None:
    """Accept it if it is the loader's batch size, or can be that of a worker's last batch."""
    size, length = private.batch_size(iterator), contents.leading_dimension
    if not (size and length):
        return None
    if length == size:
        epoch.full_batches += 1
        return length
    epoch.other_batches += 1
    may_be_last = epoch.other_batches <= max(private.worker_count(iterator), 1)
    return length if length < size and epoch.full_batches and may_be_last else None
