"""Giving each of a wrapper's calls its lines and modules, as they are in the live Dynamo graph.

Inductor's own text may be from the disk cache, and so of code that has since moved or changed.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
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
    def __init__(
        self,
        graph: InductorGraph,
        nodes: Sequence[DynamoNode],
        sources: Sources,
        anchors: Mapping[Frame, Frame],
        is_edited: bool,
    ) -> None:
        self._live = anchors
        self._at = defaultdict[Frame, list[_Node]](list)
        by_name, uses = {}, Counter(each.name for each in nodes)
        for position, each in enumerate(nodes):
            frames = frames_in(each.stack)
            lines = (sources.users_line(f.file, f.line, f.text) for f in frames)
            modules = (_module_name(*module) for module in each.modules)
            known = tuple(filter(None, lines)), tuple(filter(None, modules))
            by_name[each.name] = node = _Node(position, frames[-1] if frames else None, *known)
            if node.frame:
                self._at[node.frame].append(node)
        cached = frames_of_nodes(graph.graph)
        self._cached = {name: frame for name, frame in cached.items() if frame}
        # Nodes are named after variables, so a cached name may now be another node's.
        # So may that of a node that Inductor made by itself, which has no frame.
        made = cached.keys() - self._cached.keys() if self._cached else set()
        sure = (name for name in by_name if uses[name] == 1 and name not in made)
        self._named = {} if is_edited else {name: by_name[name] for name in sure}

    def of(self, calls: Sequence[Call], is_backward: bool) -> list[CompiledCall]:
        if is_backward:
            return [_as_call(call, [self._backward(call)], True) for call in calls]
        calls = _without_consumers(calls)
        named = [[self._named[n] for n in call.nodes if n in self._named] for call in calls]
        last_nodes = [
            nodes[-1] if nodes and (call.fuses or call.nodes[-1] in self._named) else None
            for call, nodes in zip(calls, named, strict=True)
        ]
        origins, after = [], -1
        for index, (call, last) in enumerate(zip(calls, last_nodes, strict=True)):
            if last:
                after = last.position
                groups = [[each] for each in named[index]]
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


def _without_consumers(calls: Sequence[Call]) -> list[Call]:
    """A kernel that prepares the input of a library's call lists that call's node last."""
    consumers: set[str] = set()
    trimmed = []
    for call in reversed(calls):
        if call.fuses:
            own = [name for name in call.nodes if name not in consumers]
            call = call._replace(nodes=own or call.nodes)
        else:
            consumers.update(call.nodes[-1:])
        trimmed.append(call)
    return trimmed[::-1]


def _lines_of(nodes: Sequence[_Node]) -> tuple[SourceLine, ...]:
    """A line that was reached in several ways keeps only the callers that they share."""
    shared, innermost = common_start(n.lines for n in nodes), {n.lines[-1:] for n in nodes}
    return shared if len(innermost) != 1 or shared[-1:] in innermost else shared + innermost.pop()


def _as_call(call: Call, groups: Sequence[Sequence[_Node]], is_backward: bool) -> CompiledCall:
    """Each group has the nodes that one part of the call may be. The last part has it all."""
    *others, last = groups or [[]]
    lines = _lines_of(last)
    fused = (_lines_of(group) for group in others if call.fuses)
    return CompiledCall(
        lines,
        common_start([each.modules for each in last]),
        tuple(dict.fromkeys(each for each in fused if each and each[-1:] != lines[-1:] != ())),
        is_backward,
        embeds=not is_backward and "_embedding" in call.name,
    )


def _module_name(path: str, class_name: str) -> str | None:
    """Turn "L['self'].blocks.0" into ".blocks.0 (Block)". The running module itself gives None."""
    path = _SUBSCRIPT.sub(lambda found: f".{found[1] or found[2]}", path)
    path = _ROOT.sub(lambda found: "" if found[1] in _THE_RUNNING_MODULE else found[1], path)
    return f"{path} ({class_name})" if path else None
