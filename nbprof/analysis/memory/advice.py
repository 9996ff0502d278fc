"""What would lower the peak, judging by its largest part."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np

from nbprof.analysis.findings.cost import top_line
from nbprof.analysis.memory.peak import Use
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import NONE
from nbprof.model.markers import TensorRole

_FEWER_WEIGHTS = "Train fewer weights, by freezing layers or with LoRA."
_SMALLER_BATCH = "Lower the batch size and accumulate gradients"
_ADVICE = {
    Use.GRADIENTS: _FEWER_WEIGHTS,
    Use.EARLIER_GRAPHS: (
        "Results are kept with their autograd graphs. Keep `loss.item()` or `.detach()` instead, "
        "and evaluate under `torch.no_grad()`."
    ),
    Use.GENERATION: "Generate fewer or shorter sequences at once.",
    Use.OUTPUTS: (
        "Reduce each batch's outputs to what you need, or move them off the GPU with `.cpu()`."
    ),
    Use.BACKWARD: f"{_SMALLER_BATCH}.",
}
_ATTENTION = re.compile("softmax|attention|attn", re.IGNORECASE)
_LEAST_REPLACED_SHARE = 0.2
_HEAVY_STATE = 1.5
"""Adam keeps two numbers for each weight that it trains, and the lighter optimizers one or less."""


def bytes_by_use(process: ProcessAnalysis, device: str) -> Counter[Use]:
    """Split the peak, if the trace shows what its memory was for."""
    uses, sums = {use.label: use for use in Use}, Counter[Use]()
    for row in process.peak_tensors if process.program.has_operators else ():
        if row.device == device:
            sums[uses[row.use]] += row.bytes
    return sums


def peak_advice(process: ProcessAnalysis, device: str) -> str | None:
    sums = bytes_by_use(process, device)
    if not sums or device == "cpu":
        return None
    if sums[Use.REPLACED] >= _LEAST_REPLACED_SHARE * sums.total():
        return (
            "The earlier model was still there while the new one was built. Delete it and its "
            "optimizer first."
        )
    match use := sums.most_common(1)[0][0]:
        case Use.ACTIVATIONS:
            return _for_activations(process, device)
        case Use.WEIGHTS:
            return _for_weights(process)
        case Use.OPTIMIZER if sums[use] > _HEAVY_STATE * sums[Use.WEIGHTS]:
            lighter = "Use an optimizer with less state, such as Adafactor or 8-bit Adam."
            return f"{lighter} Or {_FEWER_WEIGHTS[0].lower()}{_FEWER_WEIGHTS[1:]}"
        case Use.OPTIMIZER:
            return _FEWER_WEIGHTS
        case Use.OUTPUTS if process.program.library == "Transformers":
            return "Set `eval_accumulation_steps` or `preprocess_logits_for_metrics`."
        case Use.UPDATE if takes := process.program.optimizer_takes:
            argument = "fused=True" if "fused" in takes else "foreach=False"
            return f"Give the optimizer `{argument}`, which needs far fewer of them."
        case Use.OLDER if process.program.takes_our_options:
            return "`%gpumemory` shows who holds it."
    return _ADVICE.get(use)


def snapshot_advice(process: ProcessAnalysis, device: str) -> str | None:
    """A snapshot has no operators, so judge the peak by what was freed after it, and by names."""
    history = next((each for each in process.memory_histories if each.label == device), None)
    if history is None or history.freed_by is None:
        return None
    live = history.live_after(history.peak)
    passing = live & (history.freed_by < len(history.time_ns))
    if 2 * history.size_bytes[passing].sum() < history.allocated_bytes[history.peak]:
        return (
            "Most of the peak is long-lived, as weights and an optimizer's state are. Use smaller "
            "types for those, or train fewer weights."
        )
    line = top_line(process, history.stack[passing], history.size_bytes[passing])
    advice = "Most of the peak was freed later, as activations are. Lower the batch size, or "
    if line and _ATTENTION.search(f"{line.function} {line.source}"):
        return advice + "use `scaled_dot_product_attention`, which does not store the scores."
    return advice + "in training recompute them with `torch.utils.checkpoint`."


def _for_activations(process: ProcessAnalysis, device: str) -> str:
    rows = [row for row in process.peak_tensors if row.device == device]
    activations = (row for row in rows if row.use == Use.ACTIVATIONS.label)
    if next(activations).phase == "evaluation":
        return "Lower the batch size of evaluation, which made this peak."
    if process.program.trains:
        if process.links.is_recomputed.any():
            return f"{_SMALLER_BATCH}."
        model = process.program.main_model
        is_transformers = model is not None and model.is_from_transformers
        way = "gradient_checkpointing_enable()" if is_transformers else "torch.utils.checkpoint"
        return f"{_SMALLER_BATCH}, or recompute activations with `{way}`."
    if (process.events.sequence != NONE).any():
        return "Lower the batch size. If no backward pass follows, use `torch.no_grad()`."
    return "Lower the batch size."


def _for_weights(process: ProcessAnalysis) -> str | None:
    known_storages = process.trace.memory.known_storages
    assert known_storages is not None
    weights = known_storages.take(known_storages.role == TensorRole.WEIGHT)
    element_bytes = np.bincount(weights.element_bytes.clip(0, 16), weights.size_bytes).argmax()
    if element_bytes >= 4:
        which = "any frozen weights" if process.program.trains else "the weights"
        return f"Load {which} in half precision, or quantise them."
    return "Quantise the weights, or spread them over more GPUs." if element_bytes == 2 else None
