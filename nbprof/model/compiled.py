"""Where the work inside compiled code came from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import TypeVar

from nbprof.model.origin import SourceLine

Step = TypeVar("Step")


@dataclass(frozen=True)
class CompiledCall:
    """A call that a compiler generated. With no lines and no modules, its origin is unknown."""

    lines: tuple[SourceLine, ...] = ()
    """The user's frames within the compiled function, from the outermost."""
    modules: tuple[str, ...] = ()
    """From the outermost. A name that begins with a dot continues that of the running module."""
    fused: tuple[tuple[SourceLine, ...], ...] = ()
    """The frames of the other lines whose work it does."""
    is_backward: bool = False
    embeds: bool = False
    """Whether it looks up embeddings, as a language model's pass begins by doing."""


@dataclass(frozen=True)
class Placement:
    """A CompiledCall, below the stack and the module that ran it."""

    stack: int
    """In the line log. This and `module` may be NONE."""
    module: int
    """Index into `Trace.strings` of the innermost module's name."""
    fused: tuple[int, ...]
    is_backward: bool
    embeds: bool


@dataclass(frozen=True)
class GraphBreak:
    file: str
    line: int
    reason: str


@dataclass(frozen=True)
class Compiled:
    """`Events.place` is an index into `calls`, until analysis turns those into `placements`."""

    calls: tuple[CompiledCall, ...] = ()
    placements: tuple[Placement, ...] = ()
    breaks: tuple[GraphBreak, ...] = ()
    functions: tuple[str, ...] = ()
    """In a live recording of JAX, the jitted functions that are not its own operations."""
    definitions: Mapping[str, str] = field(default_factory=dict)
    """By a kernel's recorded name, the place of the user's code that defines it."""


def common_start(paths: Iterable[Sequence[Step]]) -> tuple[Step, ...]:
    """Give what these stacks, or paths of modules, all begin with."""
    steps = takewhile(lambda step: len(set(step)) == 1, zip(*paths, strict=False))
    return tuple(step[0] for step in steps)
