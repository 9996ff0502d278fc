"""The private names of Dynamo and Inductor. Without one, compiled code has no lines, and a note."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nbprof.tensors.storages import instances_of

GRAPH_SPAN = re.compile(r"## Call CompiledFxGraph (\w+) ##")
REGION_SPAN = re.compile(r"Torch-Compiled Region: (\S+)")
FORWARD_SPAN, BACKWARD_SPAN = "CompiledFunction", "CompiledFunctionBackward"


class InductorGraph(NamedTuple):
    """After a hit in the disk cache, the files and lines in these are those of an earlier run."""

    wrapper: str
    """The Python that makes the calls."""
    graph: str
    """The operators, under comments that give their lines."""
    marks: Sequence[tuple[int, str]]
    """A line of the wrapper, and the stack of the node whose code begins there."""


class DynamoNode(NamedTuple):
    name: str
    stack: str
    modules: Sequence[tuple[str, str]]
    """Each one's path and class, from the outermost."""


def live_graphs(
    keys: set[str], regions: set[str]
) -> tuple[dict[str, InductorGraph], dict[str, list[DynamoNode]]]:
    """Search the heap for these. Nothing is compiled, and only text is kept."""
    compiled_class = sys.modules["torch._inductor.output_code"].CompiledFxGraph
    found: list[Any] = instances_of(compiled_class, sys.modules["torch.fx"].GraphModule)
    graphs = {
        each._fx_graph_cache_key: InductorGraph(
            each.source_code,
            each.inductor_post_grad_graph_str,
            [(line, stack or "") for line, stack in each.cache_linemap or ()],
        )
        for each in found
        if isinstance(each, compiled_class) and getattr(each, "_fx_graph_cache_key", "") in keys
    }
    modules = (each for each in found if not isinstance(each, compiled_class))
    traced = (each for each in modules if "dynamo_compile_id" in vars(each).get("meta", ()))
    # After a reset, ids are used again while the old graphs await collection. The newest wins.
    by_id = {str(each.meta["dynamo_compile_id"]): each for each in sorted(traced, key=_age)}
    return graphs, {name: list(_nodes_of(by_id[name])) for name in regions & by_id.keys()}


def _age(module: Any) -> int:
    number = re.search(r"\d+", str(module.meta.get("backend_id", "")))
    return int(number[0]) if number else 0


def _nodes_of(module: Any) -> Iterator[DynamoNode]:
    for node in module.graph.nodes:
        if node.op == "get_attr" and hasattr(inner := getattr(module, node.target, None), "graph"):
            yield from _nodes_of(inner)  # As for a part that is checkpointed.
        elif node.op.startswith("call"):
            owners = (node.meta.get("nn_module_stack") or {}).values()
            named = [(path, getattr(kind, "__name__", str(kind))) for path, kind in owners]
            yield DynamoNode(node.name, node.meta.get("stack_trace") or "", named)
