"""Giving each of a wrapper's calls its lines and modules, as they are in the live Dynamo graph.

Inductor's own text may be from the disk cache, and so of code that has since moved or changed.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

from nbprof.capture.backends.pytorch.inductor.private import DynamoNode, InductorGraph
from nbprof.capture.backends.pytorch.inductor.wrapper import (
    Call,
    Frame,
    frames_in,
    frames_of_nodes,
)
from nbprof.model.compiled import CompiledCall, common_start
from nbprof.model.origin import SourceLine
from nbprof.source.sources import Sources

_VARIABLE = re.compile(r"(?<![.\w])[A-Za-z_]\w*|\s+|#.*")
_SUBSCRIPT = re.compile(r"\._modules\['(\w+)'\]|\[(\d+)\]")
_ROOT = re.compile(r"[LG]\['(\w+)'\]")
_THE_RUNNING_MODULE = ("self", "fn")


class _Node(NamedTuple):
    position: int
    frame: Frame | None
    """The innermost, which may be a library's. A model that is all `torch.nn` has none."""
    lines: tuple[SourceLine, ...]
    modules: tuple[str, ...]


class Origins:
    def __init__(self, graph: InductorGraph, nodes: Sequence[DynamoNode], sources: Sources) -> None:
        self._at = defaultdict[Frame, list[_Node]](list)
        by_name = {}
        for position, each in enumerate(nodes):
            frames = frames_in(each.stack)
            lines = (sources.users_line(f.file, f.line, f.text) for f in frames)
            modules = (_module_name(*module) for module in each.modules)
            known = tuple(filter(None, lines)), tuple(filter(None, modules))
            by_name[each.name] = node = _Node(position, frames[-1] if frames else None, *known)
            if node.frame:
                self._at[node.frame].append(node)
        self._cached = frames_of_nodes(graph.graph)
        marked = (frame for _, stack in graph.marks for frame in frames_in(stack)[-1:])
        self._live = _anchored({*self._cached.values(), *marked}, self._at)
        # After a variable is renamed, its old name may have become another node's.
        texts = {frame.text for frame in self._cached.values()}
        self._named = {k: n for k, n in by_name.items() if not n.frame or n.frame.text in texts}

    def of(self, calls: Sequence[Call], is_backward: bool) -> list[CompiledCall]:
        if is_backward:
            return [_as_call(call, [self._backward(call)], True) for call in calls]
        last_nodes = [self._named.get(call.nodes[-1]) if call.nodes else None for call in calls]
        origins, after = [], -1
        for index, (call, last) in enumerate(zip(calls, last_nodes, strict=True)):
            if last:
                after = last.position
                groups = [[self._named[name]] for name in call.nodes if name in self._named]
            else:
                following = next(filter(None, last_nodes[index:]), None)
                groups = [self._between(mark, after, following) for mark in call.marks]
            origins.append(_as_call(call, groups, False))
        return origins

    def _nodes_at(self, cached: Frame) -> list[_Node]:
        return self._at[self._live[cached]] if cached in self._live else []

    def _between(self, cached: Frame, after: int, following: _Node | None) -> list[_Node]:
        """A line that several modules share is told by its place among the other calls."""
        nodes, before = self._nodes_at(cached), following.position if following else float("inf")
        return [each for each in nodes if after <= each.position <= before] or nodes

    def _backward(self, call: Call) -> list[_Node]:
        """A name may be a forward node's, a backward node's, or by chance both."""
        last = self._nodes_at(call.marks[-1]) if call.marks and not call.nodes else []
        forward_nodes: list[_Node] = []
        for name in call.nodes:
            named = self._named.get(name)
            if name in self._cached:
                nodes = self._nodes_at(self._cached[name])
                last = nodes if named in nodes or not named else last
            elif named and named.frame:
                forward_nodes += (last := [named])
        # Of the modules that share a line, the call's forward nodes may tell which it is for.
        return [each for each in forward_nodes if each in last] or last


def _as_call(call: Call, groups: Sequence[Sequence[_Node]], is_backward: bool) -> CompiledCall:
    """Each group has the nodes that one part of the call may be. The last part has it all."""
    *others, last = groups or [[]]
    lines = common_start([each.lines for each in last])
    fused = (common_start([each.lines for each in group]) for group in others if call.is_generated)
    return CompiledCall(
        lines,
        common_start([each.modules for each in last]),
        tuple(dict.fromkeys(each for each in fused if each and each[-1:] != lines[-1:] != ())),
        is_backward,
        embeds=not is_backward and "_embedding" in call.name,
    )


def _anchored(cached: Collection[Frame], live: Collection[Frame]) -> dict[Frame, Frame]:
    """Find each cached frame among the live ones: as it is, moved, or with variables renamed."""
    keys: tuple[Callable[[Frame], Hashable], ...] = (
        lambda frame: (_without_resume(frame.function), frame.text),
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


def _grouped(
    frames: Iterable[Frame], key: Callable[[Frame], Hashable]
) -> dict[Hashable, list[Frame]]:
    groups = defaultdict(list)
    for frame in sorted(frames):
        groups[key(frame)].append(frame)
    return groups


def _without_resume(function: str) -> str:
    """The rest of a function after a graph break is named by the break's line."""
    return re.sub(r"_at_\d+$", "", function)


def _module_name(path: str, class_name: str) -> str | None:
    """Turn "L['self'].blocks.0" into ".blocks.0 (Block)". The running module itself gives None."""
    path = _SUBSCRIPT.sub(lambda found: f".{found[1] or found[2]}", path)
    path = _ROOT.sub(lambda found: "" if found[1] in _THE_RUNNING_MODULE else found[1], path)
    return f"{path} ({class_name})" if path else None
