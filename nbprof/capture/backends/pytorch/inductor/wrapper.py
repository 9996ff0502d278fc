"""Reading the calls, and what is said of their origins, out of the text that Inductor keeps."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_FUNCTION = re.compile(r"\s*def (call|partition_\d+)\(")
_END = re.compile(r"\s*return\b")
_PARTITION = re.compile(r"partitions\[(\d+)\]\(")
_NODES = re.compile(r"\s*# .*Source Nodes: \[(.*?)\]")
_CALL = re.compile(
    r"\s*(?:\w+ = )?(?:(?P<triton>\w+)\.run|(?P<cpp>cpp_fused\w*)|extern_kernels\.(?P<extern>\w+)"
    r"|(?:torch\.ops\.(?P<library>\w+)|aten)\.(?P<operator>\w+)(?:\.\w+)?)\("
)
_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)\n(?: {4}(.*))?')
_COMMENT = re.compile(r"\s*# (?:.*?File: (.*):(\d+) in (.*?), code: (.*)|No stacktrace)")
_ASSIGNMENT = re.compile(r"\s*(\w+)(?::.*?)? = ")


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    text: str


class Call(NamedTuple):
    name: str
    """That of its operator in a trace, and of its kernel if that is generated."""
    is_generated: bool
    is_cpp: bool
    """Such a call leaves no operator in a trace."""
    nodes: Sequence[str]
    """The names of those that it computes or reads, in order."""
    marks: Sequence[Frame] = ()
    """The innermost frame of the last node of each of its loops."""

    @property
    def fuses(self) -> bool:
        """A library's call does not, and nor does a Triton kernel of the user's."""
        return self.name.startswith(("triton_", "cpp_fused"))


def frames_in(stack: str) -> list[Frame]:
    return [Frame(f, int(n), name, text.strip()) for f, n, name, text in _FRAME.findall(stack)]


def calls_in(wrapper: str, marks: Sequence[tuple[int, str]]) -> list[Call]:
    """List the calls in the order in which they are made."""
    numbered = list(_numbered_calls(wrapper))
    mark_lines, calls, used = [line for line, _ in marks], [], 0
    for (line, call), following in zip(numbered, [*numbered[1:], None], strict=False):
        end = bisect_right(mark_lines, line)
        # A C++ call is written only once the next call's mark has been.
        if call.is_cpp and following and not following[1].is_cpp:
            end -= end == bisect_right(mark_lines, following[0])
        frames = [frame for _, stack in marks[used:end] for frame in frames_in(stack)[-1:]]
        calls.append(call._replace(marks=frames if call.is_cpp else frames[-1:]))
        used = max(used, end)
    return calls


def frames_of_nodes(graph: str) -> dict[str, Frame | None]:
    """Give each node its innermost frame, if it has one. A comment holds until the next."""
    frames: dict[str, Frame | None] = {}
    frame = None
    for text in graph.splitlines():
        if found := _COMMENT.match(text):
            frame = Frame(found[1], int(found[2]), found[3], found[4].strip()) if found[1] else None
        elif found := _ASSIGNMENT.match(text):
            frames[found[1]] = frame
    return frames


def _numbered_calls(wrapper: str) -> Iterator[tuple[int, Call]]:
    functions: dict[str, list[tuple[int, Call]]] = {}
    body: list[tuple[int, Call]] | None = None
    nodes: list[str] = []
    for number, text in enumerate(wrapper.splitlines(), 1):
        if found := _FUNCTION.match(text):
            body = functions[found[1]] = []
        elif body is None or _END.match(text):
            body = None
        elif found := _NODES.match(text):
            nodes = found[1].split(", ")
        elif found := _PARTITION.search(text):
            body += functions.get(f"partition_{found[1]}", ())
        elif found := _CALL.match(text):
            generated = found["triton"] or found["cpp"]
            operator = f"{found['library'] or 'aten'}::{found['operator'] or found['extern']}"
            name = generated or operator.replace("::bias_addmm", "::addmm")
            body.append((number, Call(name, bool(generated), bool(found["cpp"]), nodes)))
            nodes = []
    yield from functions.get("call", ())
