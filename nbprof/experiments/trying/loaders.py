"""Following the DataLoaders of one run."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from nbprof.capture.backends.pytorch.batch_contents import BatchContents
from nbprof.capture.backends.pytorch.private import batch_size, draws_batches, loader_iterator_class
from nbprof.experiments.trying import private
from nbprof.experiments.trying.ending import Ending
from nbprof.experiments.trying.steps import Steps
from nbprof.model.facts import LoaderFacts
from nbprof.model.origin import SourceLine
from nbprof.patching import set_items, wrap
from nbprof.source.variables import names_of
from nbprof.steps import Sign


@dataclass(frozen=True)
class LoaderSettings:
    workers: int
    batch_size: int | None
    """None unless the DataLoader makes its own batches."""
    is_iterable: bool
    length: int | None
    named: LoaderFacts
    made_at: SourceLine | None
    """None unless the run made it."""


@dataclass
class _Pass:
    loader: int
    drawn: deque[int] = field(default_factory=deque)
    """The sizes of the batches whose indices are drawn. Workers draw far ahead."""


class Loaders:
    def __init__(
        self, torch: Any, steps: Steps, ending: Ending, on_first_use: Callable[[Any, int], None]
    ) -> None:
        """`on_first_use` is given each loader and its number, before even its length is read."""
        self.settings: list[LoaderSettings] = []
        self.is_fetching = False
        self.has_run_a_model = False
        """Since the last batch came."""
        self._torch, self._steps, self._ending = torch, steps, ending
        self._on_first_use = on_first_use
        self._numbers = WeakKeyDictionary[Any, int]()
        self._made_at = WeakKeyDictionary[Any, SourceLine | None]()
        self._passes = WeakKeyDictionary[Any, _Pass]()
        self._starting: int | None = None
        self._in_this_step: set[int] = set()

    def install(self, undo: ExitStack) -> None:
        loader, iterator = (
            self._torch.utils.data.DataLoader,
            loader_iterator_class(self._torch),
        )
        self._undo = undo
        wrap(undo, loader, "__init__", self._make)
        wrap(undo, loader, "__len__", self._length)
        wrap(undo, loader, "__iter__", self._iterate)
        wrap(undo, iterator, private.DRAW_INDICES, self._draw)
        wrap(undo, iterator, "__next__", self._fetch)

    def stop_workers(self) -> None:
        for iterator in list(self._passes):
            with suppress(RuntimeError):  # One has died, perhaps of the same interrupt.
                private.stop_workers(iterator)

    def _number_of(self, loader: Any) -> int:
        if loader not in self._numbers:
            self._numbers[loader] = number = len(self.settings)
            # The user's own persistent workers are left as they are, and the run starts others.
            set_items(self._undo, vars(loader), **{private.KEPT_ITERATOR: None})
            self._on_first_use(loader, number)
            self.settings.append(self._settings_of(loader))
        return self._numbers[loader]

    def _settings_of(self, loader: Any) -> LoaderSettings:
        data = self._torch.utils.data
        is_plain = type(loader.batch_sampler) is data.BatchSampler
        is_iterable, length = isinstance(loader.dataset, data.IterableDataset), None
        with suppress(TypeError):  # A sampler need have no length.
            length = None if is_iterable else len(loader)
        return LoaderSettings(
            loader.num_workers,
            loader.batch_sampler.batch_size if is_plain else None,
            is_iterable,
            length,
            LoaderFacts(*names_of(loader)),
            self._made_at.get(loader),
        )

    def _make(self, original: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        self._made_at[loader] = self._ending.running_line()

    def _length(self, original: Any, loader: Any) -> Any:
        self._number_of(loader)
        return original(loader)

    def _iterate(self, original: Any, loader: Any) -> Any:
        self._ending.check()
        self._starting = number = self._number_of(loader)
        if number == self._steps.loader:
            self._steps.allow_for_workers(loader.num_workers, loader.prefetch_factor)
            self._steps.begin_a_pass()
        if (kept := getattr(loader, private.KEPT_ITERATOR)) is not None:
            self._passes[kept] = _Pass(number)
        iterator = original(loader)
        self._passes.setdefault(iterator, _Pass(number))
        return iterator

    def _draw(self, original: Any, iterator: Any) -> Any:
        if iterator not in self._passes:  # It is being made, and is giving its workers their first.
            self._passes[iterator] = _Pass(self._starting or 0)
        indices = original(iterator)
        if draws_batches(iterator) and hasattr(indices, "__len__"):
            self._passes[iterator].drawn.append(len(indices))
        return indices

    def _fetch(self, original: Any, iterator: Any) -> Any:
        if self.is_fetching:  # A data set reads from a loader of its own, or a thread does.
            return original(iterator)
        if (own := self._passes.get(iterator)) is None:
            self._ending.refuse(
                "reads an iterator that was made earlier, and could not be rewound",
                "Make it in this cell.",
            )
        if self.has_run_a_model or own.loader in self._in_this_step:
            self._in_this_step.clear()
            self._steps.add(Sign.BATCH_USED)
        self._in_this_step.add(own.loader)
        self._steps.add(Sign.FETCH)
        self.is_fetching = True
        try:
            batch = original(iterator)
        finally:
            self.is_fetching = self.has_run_a_model = False
        size = own.drawn.popleft() if own.drawn else self._size_of(batch, iterator)
        self._steps.add_batch(own.loader, size)
        return batch

    def _size_of(self, batch: object, iterator: Any) -> int | None:
        contents, size = BatchContents(self._torch, batch), batch_size(iterator)
        return contents.samples or (size if size == contents.leading_dimension else None)
