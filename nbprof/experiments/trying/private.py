"""The private PyTorch names that only trials use. A trial that misses one fails, and says so."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

DRAW_INDICES = "_next_index"
KEPT_ITERATOR = "_iterator"
"""Where a DataLoader keeps its persistent workers."""
TAKES_SCALED_GRADIENTS = "_step_supports_amp_scaling"
TENSOR_HOOKS = "_backward_hooks", "_post_accumulate_grad_hooks"


def stop_workers(iterator: Any) -> None:
    if hasattr(iterator, "_shutdown_workers"):
        iterator._shutdown_workers()


def with_tensors_changed(torch: Any, change: Callable[[Any], Any], value: object) -> Any:
    return torch.utils._pytree.tree_map_only(torch.Tensor, change, value)


def tensors_in(torch: Any, value: object) -> list[Any]:
    leaves = torch.utils._pytree.tree_leaves(value)
    return [each for each in leaves if isinstance(each, torch.Tensor)]


def multiply_all(torch: Any, tensors: list[Any], factor: float) -> None:
    if tensors:
        torch._foreach_mul_(tensors, factor)


def pending_cuda_seeds(torch: Any) -> list[Callable[[], None]]:
    """List the calls that will seed CUDA's generators once it is initialised."""
    return [each[0] for each in torch.cuda._lazy_seed_tracker.get_calls() if each]


def cuda_seed_queue(torch: Any) -> Any:
    return vars(torch.cuda._lazy_seed_tracker)


def storage_identity(storage: Any) -> int:
    return int(storage._cdata)
