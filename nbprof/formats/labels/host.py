"""The names that frameworks give to their spans, operators and Python frames."""

from __future__ import annotations

import re

from nbprof.formats.labels.gpu import collective_kind
from nbprof.formats.labels.patterns import Patterns
from nbprof.model.roles import OWN_SPAN_NAMES, Family, Role
from nbprof.source.frame_names import parse_frame

JIT_CALL_PREFIX = "PjitFunction("
SPANS = Patterns(
    {
        Role.PROFILER_STEP: r"^ProfilerStep#\d+$",
        Role.BATCH_FROM_WORKERS: r"^enumerate\(DataLoader\)#\w*MultiProcessing",
        Role.BATCH_IN_PROCESS: r"^enumerate\(DataLoader\)#\w*SingleProcess",
        Role.BATCH: r"^enumerate\(Data(Loader|Pipe)\)",
        Role.UPDATE: r"^Optimizer\.step#",
        Role.ZERO_GRAD: r"^Optimizer\.zero_grad#",
        Role.GARBAGE_COLLECTION: "^Python GC$",
        Role.COMPILED_REGION: "^(Torch-Compiled Region|CompiledFunction)",
        Role.FRAMEWORK_SPAN: "^(nccl:|## Call )",
    }
)
_ANY_SPAN = re.compile("|".join(pattern.pattern[1:] for pattern in SPANS.patterns.values()))
"""An NVTX trace can have 100,000 names, which one pattern rules out far sooner than several."""
OPERATORS = Patterns(
    {
        Role.ATEN_BOOKKEEPING: (
            r"^aten::(empty\w*|as_strided|view\w*|reshape|select|slice|narrow|t|transpose|permute"
            r"|expand|(un)?squeeze|detach|alias|to|set_|resize_|(un)?flatten\w*|unbind|split\w*"
            "|record_stream)$"
        ),
        Role.ATEN_FOREACH: "^aten::_(foreach|fused)_",
        Role.ATEN: "^aten::",
        Role.FRAMEWORK_CALL: r"^(torch|_?c10d\w*)::|^record_param_comms$",
        Role.LIBRARY_OPERATOR: r"^(?!autograd::)\w+::",
        Role.FUSED_ON_CPU: "cpp_fused",
        Role.FUSED_LAUNCH: "^triton_(poi|red|per)_(?!.*(embedding|index|gather|scatter))",
        Role.REENTRANT_CHECKPOINT: "^CheckpointFunction",
    }
)
OPERATOR_FAMILIES = Patterns(
    {Family.CONVOLUTIONS: "conv(?!er)|Conv[123]D", Family.ATTENTION: "attention"}
)
XLA_SPANS = Patterns(
    {
        Role.JIT_CALL: f"^{re.escape(JIT_CALL_PREFIX)}",
        Role.COMPILE: "backend_compile|PJRT_Client_Compile|^XlaCompile",
        Role.DISPATCH: "Executable::Execute",
        Role.EXECUTOR: "^ThunkExecutor::",
        Role.QUEUE_WAIT: "^ComputeSemaphoreAcquire",
        Role.ARRAY_WAIT: r"^np\.asarray\(jax\.Array\)",
        Role.ARRAY_UPLOAD: "^(Batched)?DevicePut",
        Role.FRAMEWORK_CALL: r"^\w+::",
    }
)
XLA_FRAMES = Patterns({Role.COMPILE: "backend_compile", Role.ARRAY_WAIT: "block_until_ready"})
FRAMES = {
    "evaluation_loop": ("transformers/trainer.py", Role.EVALUATION),
    "generate": ("generation/utils.py", Role.GENERATION),
    "_get_iterator": ("data/dataloader.py", Role.START_WORKERS),
    "save": ("torch/serialization.py", Role.CHECKPOINT),
}
"""For a function, how the path of its file ends, and its role."""
_OWN_SPANS = {name: role for role, name in OWN_SPAN_NAMES.items()}


def span_role(name: str) -> Role | None:
    if name.endswith("(dynamo_timed)"):
        return Role.COMPILE
    if name.startswith("gloo:"):
        return collective_kind(name)
    return SPANS.label(name) if _ANY_SPAN.match(name) else None


def own_span_role(name: str) -> Role | None:
    """Recognise the spans that nbprof timed, in a file that has only their names."""
    is_compile = name.startswith(("torch.compile: ", "jax.jit: "))
    return Role.COMPILE if is_compile else _OWN_SPANS.get(name)


def operator_role(name: str) -> Role | None:
    """Traces from before 2022 file spans as operators."""
    role = span_role(name)
    return OPERATORS.label(name) if role is None else role


def frame_role(name: str) -> Role | None:
    file, role = FRAMES.get(name.rpartition(": ")[2], ("", None))
    if file and (frame := parse_frame(name)) and frame.file.endswith(file):
        return role
    return Role.GARBAGE_COLLECTION if name == "Python GC" else None


def jitted_function(call: str) -> str:
    """Spell the function in "PjitFunction(<lambda>)" as XLA names its program: "_lambda"."""
    name = re.sub(r"^jit\((.*)\)$", r"\1", call[len(JIT_CALL_PREFIX) : -1])
    return re.sub(r"\W", "_", name).rstrip("_")
