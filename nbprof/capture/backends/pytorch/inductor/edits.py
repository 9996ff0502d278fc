"""Finding the frames of a cached graph in today's code, which may have moved or been edited."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence

from nbprof.capture.backends.pytorch.inductor.private import DynamoNode, InductorGraph
from nbprof.capture.backends.pytorch.inductor.wrapper import Frame, frames_in, frames_of_nodes
from nbprof.source.bytecode import without_resume

_Stack = tuple[Frame, ...]
_VARIABLE = re.compile(r"(?<![.\w])[A-Za-z_]\w*|\s+|#.*")


def cached_stacks(graph: InductorGraph) -> set[_Stack]:
    """Each call has a whole stack, and each node only its innermost frame."""
    innermost = {(frame,) for frame in frames_of_nodes(graph.graph).values() if frame}
    return innermost | _parsed(stack for _, stack in graph.marks)


def live_stacks(nodes: Sequence[DynamoNode]) -> set[_Stack]:
    return _parsed(each.stack for each in nodes)


def was_edited(cached: Collection[_Stack], live: Collection[_Stack]) -> bool:
    """Say whether the graph was cached from code with other text."""
    return not {each.text for each in _frames(cached)} <= {each.text for each in _frames(live)}


def was_rearranged(cached: Collection[_Stack], live: Collection[_Stack]) -> bool:
    """Say whether a line that is found again may stand for another part of the graph.

    Swapping two layers, or calling another function with the same body, leaves the graph as it was.
    """
    if _frames(cached) <= _frames(live):
        return False
    callers = (_frames(stack[:-1] for stack in stacks) for stacks in (cached, live))
    anchors = _anchored(*callers) | innermost_anchors(cached, live)
    functions = _grouped(_frames(cached), _function).values()
    in_order = sorted(_frames(live))
    return not (
        all(_keeps_its_order(frames, in_order, anchors) for frames in functions)
        and all(any(_may_be(old, new, anchors) for new in live) for old in cached)
    )


def innermost_anchors(cached: Collection[_Stack], live: Collection[_Stack]) -> dict[Frame, Frame]:
    return _anchored({stack[-1] for stack in cached}, {stack[-1] for stack in live})


def _anchored(cached: Collection[Frame], live: Collection[Frame]) -> dict[Frame, Frame]:
    """Find each cached frame among the live ones: as it is, moved, or with variables renamed."""
    keys: tuple[Callable[[Frame], Hashable], ...] = (
        lambda frame: (without_resume(frame.function), frame.text),
        lambda frame: _VARIABLE.sub("", frame.text),
    )
    # If any line has moved, then one that seems not to have may be another with the same text.
    found = {each: each for each in cached} if all(each in live for each in cached) else {}
    for key in keys:
        taken = set(found.values())
        old = _grouped((each for each in cached if each not in found), key)
        new = _grouped((each for each in live if each not in taken), key)
        for name, frames in old.items():
            if len(frames) == len(new[name]):
                found.update(zip(frames, new[name], strict=True))
    return found


def _keeps_its_order(
    cached: Sequence[Frame], live: Sequence[Frame], anchors: Mapping[Frame, Frame]
) -> bool:
    """One function's lines must follow one another, with room for those that were not found."""
    functions = {_function(anchors[each]) for each in cached if each in anchors}
    lines, position = [each for each in live if _function(each) in functions], -1
    for each in cached:
        earlier, position = (
            position,
            lines.index(anchors[each]) if each in anchors else position + 1,
        )
        if position <= earlier:
            return False
    return position < len(lines) or not functions


def _may_be(cached: _Stack, live: _Stack, anchors: Mapping[Frame, Frame]) -> bool:
    pairs = zip(reversed(cached), reversed(live), strict=False)
    return all(anchors.get(old, new) == new for old, new in pairs)


def _parsed(stacks: Iterable[str]) -> set[_Stack]:
    return {tuple(frames) for frames in map(frames_in, set(stacks)) if frames}


def _frames(stacks: Iterable[_Stack]) -> set[Frame]:
    return {frame for stack in stacks for frame in stack}


def _function(frame: Frame) -> tuple[str, str]:
    return frame.file, frame.function


def _grouped(
    frames: Iterable[Frame], key: Callable[[Frame], Hashable]
) -> dict[Hashable, list[Frame]]:
    groups = defaultdict(list)
    for frame in sorted(frames):
        groups[key(frame)].append(frame)
    return groups
