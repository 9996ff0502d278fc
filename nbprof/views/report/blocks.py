"""The blocks that every report is a list of. `render` draws each kind as text and as HTML.

A block with nothing in it draws nothing. In sentences, what is between backticks is code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeAlias, TypeVar

from nbprof.errors import Faults
from nbprof.views.report.table import Table
from nbprof.views.report.targets import Target

INCOMPLETE = "This report is incomplete."
"""The headline, if making the real one fails."""
_ROWS_ABRIDGED = 5

T = TypeVar("T")


@dataclass(frozen=True)
class Headline:
    text: str
    wraps: bool = True
    """Whether the text report may break it into lines."""


@dataclass(frozen=True)
class Warnings:
    texts: Sequence[str]


@dataclass(frozen=True)
class Sentences:
    texts: Sequence[str]
    style: Literal["normal", "small", "faint", "footnote"] = "normal"
    """For HTML. Footnotes run together, and in the other styles each text starts a line."""
    bullet: str = ""
    """For text."""


@dataclass(frozen=True)
class Code:
    lines: Sequence[str]


@dataclass(frozen=True)
class Grid:
    """Rows of plain text. Unlike a `Table` it has no bars, and cannot be sorted or clicked."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    first_figure: int | None = None
    """From this column on, HTML aligns the cells right. The names before it may wrap."""


@dataclass(frozen=True)
class Group:
    """Blocks that the text report sets with no blank line between them."""

    blocks: Sequence[Block]


@dataclass(frozen=True)
class Fold:
    """Blocks that HTML hides behind a title and a hint of what is inside.

    Text shows them, under the title unless they are one table, which has its own.
    """

    title: str
    hint: str
    blocks: Sequence[Block]
    is_open: bool = False
    is_in_text: bool = True


@dataclass(frozen=True)
class FindingCard:
    rule: str
    title: str
    figure: str
    place: str
    source: str
    message: str
    advice: str
    fix: str | None
    target: Target
    trial: str = ""
    """The sentence that says how to measure the fix."""


@dataclass(frozen=True)
class BarPart:
    label: str
    share: float
    percent: str
    colour: str
    meaning: str
    is_named: bool
    """Whether it is large enough for the legend."""


@dataclass(frozen=True)
class TimeBar:
    parts: Sequence[BarPart]


@dataclass(frozen=True)
class Strip:
    label: str
    busy: str
    colour: str
    levels: tuple[float, ...]
    """For each slice of time, the share that was busy."""


@dataclass(frozen=True)
class Overview:
    """How busy each lane was over time. Where scripts run, the timeline takes its place."""

    strips: tuple[Strip, ...] = ()
    traced: tuple[bool, ...] = ()
    """For each slice, whether any of it was traced."""
    start: str = ""
    end: str = ""


@dataclass(frozen=True)
class WholeRun:
    """Strips for the pace and the memory, from the first step to the last."""

    overview: Overview


Block: TypeAlias = (
    Headline
    | Warnings
    | Sentences
    | Code
    | Table
    | Grid
    | Group
    | Fold
    | FindingCard
    | TimeBar
    | Overview
    | WholeRun
)


def each_alone(
    makers: Mapping[str, Callable[[T], Block | None]], subject: T, faults: Faults
) -> list[Block]:
    """Make a block for each task. One that fails is left out, and noted in `faults`."""
    made = (faults.attempt(task, partial(make, subject), None) for task, make in makers.items())
    return list(filter(None, made))


class Report:
    """A list of blocks, which has one `Headline` and, outside any other block, one `Warnings`."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self.blocks = tuple(blocks)

    @property
    def headline(self) -> str:
        return self.all(Headline)[0].text

    def all(self, kind: type[T]) -> list[T]:
        """List the blocks of a kind, with those in groups and folds."""
        return [block for block in _flattened(self.blocks) if isinstance(block, kind)]

    def with_warnings(self, texts: Sequence[str]) -> Report:
        return Report(
            Warnings((*block.texts, *texts)) if isinstance(block, Warnings) else block
            for block in self.blocks
        )

    def abridged(self) -> Report:
        """Cut the folded tables short, for an output that would be too large."""
        return Report(_abridged(block, is_folded=False) for block in self.blocks)


def _flattened(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        yield block
        if isinstance(block, Group | Fold):
            yield from _flattened(block.blocks)


def _abridged(block: Block, is_folded: bool) -> Block:
    if isinstance(block, Fold):
        return replace(block, blocks=[_abridged(each, is_folded=True) for each in block.blocks])
    if not isinstance(block, Table):
        return block
    if is_folded and block.rows[_ROWS_ABRIDGED:]:
        more = "the rest are in the profile's DataFrames"
        return replace(block, rows=block.rows[:_ROWS_ABRIDGED], left_out=more, reserve=None)
    return replace(block, longer=None)
