"""How many samples and tokens each step processed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from nbprof.model.columns import NONE
from nbprof.model.intervals import Intervals
from nbprof.model.markers import BatchSize, SeenAt, StepMark

_Credits: TypeAlias = dict[int, list[BatchSize]]
"""One source's batches, by the step that used them."""


@dataclass(frozen=True)
class StepSize:
    """What was not seen is None."""

    samples: int | None = None
    tokens: int | None = None
    padding_share: float | None = None
    """Of the tokens, or in generation of the prompts."""
    batch_size: int | None = None
    """The samples that were processed together. A step can have several such batches."""
    input_elements: int | None = None
    """The size of the model's first input. It shows whether two runs had the same data."""

    @classmethod
    def of(cls, batches: Sequence[BatchSize]) -> StepSize:
        samples = _total(each.samples for each in batches)
        tokens = _total(each.tokens for each in batches)
        padding = _total(each.padding for each in batches)
        batch_size = samples and max(each.samples or 0 for each in batches)
        share = padding / tokens if tokens and padding is not None else None
        return cls(samples, tokens, share, batch_size, _total(each.elements for each in batches))


def step_sizes(
    sizes: Sequence[BatchSize], steps: Intervals, marks: Sequence[StepMark]
) -> list[StepSize]:
    """Take each count from `nbprof.step()`, else from the loader, else from the model's inputs."""
    by_epoch = [_less_lookahead(each, steps) for each in _by_source(sizes, "loader")]
    by_module = [_by_step(each, _step_of(each, steps)) for each in _by_source(sizes, "model")]
    loaded = _from_main_source(by_epoch, len(steps), takes_first_of_equals=False)
    given = _from_main_source(by_module, len(steps), takes_first_of_equals=True)
    return list(map(_best_counts, marks, loaded, given))


def generation_sizes(
    sizes: Sequence[BatchSize], steps: Intervals, is_first: Sequence[bool]
) -> list[StepSize]:
    """Give each step a token for each sequence in its batch, and the first the samples too."""
    calls = [each for each in sizes if each.seen_at in ("generate", "speculation")]
    # Outside `generate()`, the model's input shows the batch.
    calls = calls or [each for each in sizes if each.seen_at == "model" and each.samples]
    prompts = [StepSize()] + [
        replace(StepSize.of([call]), tokens=None if call.seen_at == "speculation" else call.samples)
        for call in calls
    ]
    latest = np.searchsorted([each.time_ns for each in calls], steps.end_ns)
    return [
        replace(each, samples=each.samples and each.samples * begins)
        for each, begins in zip((prompts[index] for index in latest), is_first, strict=True)
    ]


def _best_counts(mark: StepMark, loaded: StepSize, given: StepSize) -> StepSize:
    with_samples = given if loaded.samples is None else loaded
    with_tokens = given if loaded.tokens is None else loaded
    size = replace(
        with_samples,
        tokens=with_tokens.tokens,
        padding_share=with_tokens.padding_share,
        input_elements=given.input_elements,
    )
    if mark.samples not in (None, size.samples):
        size = replace(size, samples=mark.samples, batch_size=mark.samples)
    if mark.tokens not in (None, size.tokens):
        size = replace(size, tokens=mark.tokens, padding_share=None)
    return size


def _by_source(sizes: Iterable[BatchSize], seen_at: SeenAt) -> Iterable[list[BatchSize]]:
    groups = defaultdict(list)
    for each in sizes:
        if each.seen_at == seen_at:
            groups[each.source].append(each)
    return groups.values()


def _step_of(batches: Sequence[BatchSize], steps: Intervals) -> list[int]:
    index: list[int] = steps.index_at(np.array([each.time_ns for each in batches])).tolist()
    return index


def _less_lookahead(fetches: Sequence[BatchSize], steps: Intervals) -> _Credits:
    """Credit an epoch's batches, allowing for a loop that fetches ahead, as Accelerate's does.

    Its first step fetches more than any other. Each batch is then used that many fetches later.
    """
    step_of = _step_of(fetches, steps)
    counts = np.unique([step for step in step_of if step != NONE], return_counts=True)[1]
    ahead = max(0, counts[0] - counts[1:].max()) if len(counts) > 2 else 0
    return _by_step(fetches, step_of[ahead:])


def _by_step(batches: Sequence[BatchSize], step_of: Sequence[int]) -> _Credits:
    credits = defaultdict(list)
    for batch, step in zip(batches, step_of, strict=False):
        if step != NONE and batch.samples != 0:
            credits[step].append(batch)
    return credits


def _from_main_source(
    sources: Sequence[_Credits], count: int, takes_first_of_equals: bool
) -> Iterator[StepSize]:
    """In each step, count only the source that serves the most steps, and so no validation."""
    serving: list[list[_Credits]] = [[] for _ in range(count)]
    for source in sorted(sources, key=len, reverse=True):
        for step in source:
            serving[step].append(source)
    for step, own in enumerate(serving):
        is_tie = len(own) > 1 and len(own[0]) == len(own[1]) and not takes_first_of_equals
        yield StepSize.of(own[0][step]) if own and not is_tie else StepSize()


def _total(counts: Iterable[int | None]) -> int | None:
    listed = list(counts)
    return None if None in listed else sum(filter(None, listed))
