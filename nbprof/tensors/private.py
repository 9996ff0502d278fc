"""The private PyTorch names by which tensors, autograd graphs and tracebacks are read."""

from __future__ import annotations

import ctypes
import gc
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import GetSetDescriptorType
from typing import Any, NamedTuple

# Functions that are recognised on a stack by their names.
MODULE_CALL_NAME = "_wrapped_call_impl"  # Without it: a forward pass is taken for other code.
# Without it: reading a graph can race with another thread's backward pass.
ENGINE_RUN = "_engine_run_backward"
# Without it: no word of an optimizer whose state ran out of memory half built.
OPTIMIZER_STATE_INIT = "_init_group"

BUFFERS = "._buffers"  # Without it: a module's buffers are taken for results that it has kept.


def imported_torch() -> Any:
    """PyTorch if its import has finished, else None."""
    torch = sys.modules.get("torch")
    is_importing = getattr(getattr(torch, "__spec__", None), "_initializing", False)
    return None if is_importing or not hasattr(torch, "autograd") else torch


def is_inside_backward(torch: Any) -> bool:
    """Say whether autograd's engine is running on this thread.

    It restores the thread's profiler state when it returns, undoing a start or stop.
    """
    return bool(torch._C._current_graph_task_id() != -1)


def tensor_base(torch: Any) -> Any:
    """The C class, whose methods no subclass has replaced."""
    return torch._C.TensorBase


def overrides_disabled(torch: Any) -> AbstractContextManager[Any]:
    """Keep a subclass's `__torch_function__` from seeing our questions."""
    disabled: AbstractContextManager[Any] = torch._C.DisableTorchFunction()
    return disabled


def is_wrapper(torch: Any, tensor: object) -> bool:
    """Whether it is implemented in Python, as DTensor is. Its memory is in its attributes."""
    if type(tensor) is torch.Tensor or type(tensor) is torch.nn.Parameter:
        return False
    return bool(torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python))


def dense_parts(torch: Any, base: Any, tensor: object) -> list[Any]:
    layout = base.layout.__get__(tensor)
    if layout is torch.sparse_coo:
        return [base._indices(tensor), base._values(tensor)]
    if layout in (torch.sparse_csr, torch.sparse_bsr):
        return [base.crow_indices(tensor), base.col_indices(tensor), base.values(tensor)]
    if layout in (torch.sparse_csc, torch.sparse_bsc):
        return [base.ccol_indices(tensor), base.row_indices(tensor), base.values(tensor)]
    return [tensor]


def is_view(torch: Any, tensor: object) -> bool:
    with overrides_disabled(torch):
        return bool(tensor_base(torch)._is_view(tensor))


def can_read_graphs(torch: Any) -> bool:
    """Whether saved tensors can be read as stored. Unpacking one would recompute or copy it."""
    return hasattr(getattr(torch._C._autograd, "SavedTensor", None), "data")


class NodeGetters(NamedTuple):
    """C functions that read one type of autograd node."""

    inputs: Callable[[Any], Any]
    leaf: Callable[[Any], Any] | None
    saved: list[Callable[..., Any]]
    is_python: bool


def node_getters(kind: type) -> NodeGetters | None:
    """Return None for a type that is no autograd node."""
    getters = {
        name: member.__get__
        for base in type.__dict__["__mro__"].__get__(kind)
        for name, member in type.__dict__["__dict__"].__get__(base).items()
        if type(member) is GetSetDescriptorType
    }
    if "next_functions" not in getters:
        return None
    saved = [get for name, get in getters.items() if name.startswith("_raw_saved_")]
    is_python = "__dict__" in getters
    return NodeGetters(getters["next_functions"], getters.get("variable"), saved, is_python)


def nodes_keep_their_objects(torch: Any) -> bool:
    """Whether a node's Python object lives as long as the node. In 2.11 it does not."""
    return bool(torch.__version__ >= (2, 12))


def sequence_number(node: Any) -> int:
    """Nodes are numbered as they are made, but a leaf's has the highest number there is."""
    return int(node._sequence_nr())


def stacked(node: Any) -> int:
    """Count the inputs of a `torch.stack` without looking at them. Any other node gives 0."""
    if type(node).__name__ != "StackBackward0":
        return 0
    return int(node._input_metadata[0].shape[ctypes.c_int64(node._saved_dim).value])


def is_checkpoint(kind: type) -> bool:
    return bool(type.__dict__["__name__"].__get__(kind) == "_CheckpointFrame")


def checkpoint_inputs(frame: Any) -> list[object]:
    """Newer releases save a checkpoint's inputs here, and not in a node of the graph."""
    saved = (each for each in vars(frame).get("saved_args", ()) if _is_saved_tensor(each))
    stored = (part for each in saved for part in (each.data, each.unpack_hook))
    return [*gc.get_referents(frame), *stored]


def _is_saved_tensor(value: object) -> bool:
    return type(value) is sys.modules["torch"]._C._autograd.SavedTensor
