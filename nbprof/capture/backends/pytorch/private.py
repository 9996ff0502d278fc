"""Every private PyTorch name that recording uses, each with what is lost if it goes away."""

from __future__ import annotations

import ctypes
import gc
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import ExitStack, suppress
from types import FrameType
from typing import Any

from nbprof.model.facts import Library
from nbprof.patching import wrap
from nbprof.tensors.private import MODULE_CALL_NAME

# Library functions whose calls are watched, as (end of path, name). Watching, unlike PyTorch's
# global hooks, leaves fast paths and compiled graphs alone.
# Without either of the first two: tracing starts at the next line.
TORCH_IMPORT = "/torch/__init__.py", "<module>"
CUDA_INIT = "/torch/cuda/__init__.py", "_lazy_init"
MODULE_CALL = "/torch/nn/modules/module.py", MODULE_CALL_NAME  # Without it: no modules.
# Without it: optimizers' updates do not count as steps.
OPTIMIZER_STEP = "/torch/optim/optimizer.py", "wrapper"
# Without it: --skip and --steps count batches until a new optimizer's first update.
NEW_OPTIMIZER = "/torch/optim/optimizer.py", "__init__"
# Without it: an iteration whose update is skipped for overflow joins the next.
SCALER_STEP = "/torch/amp/grad_scaler.py", "step"
# Without it: each optimizer that a hook steps counts as a step.
BACKWARD = "/torch/autograd/__init__.py", "backward"
# Without it: --skip and --steps do not count batches.
NEXT_BATCH = "/torch/utils/data/dataloader.py", "__next__"
NEW_EPOCH = NEXT_BATCH[0], "_get_iterator"  # Without it: no code to copy for a DataLoader.
# Without it: padding is unknown once a tokenizer's output has been moved to the GPU.
UPLOAD_TOKENS = "/transformers/tokenization_utils_base.py", "to"
# Without them: samples are counted only where a batch's own shape shows them.
DRAW_INDICES = (NEXT_BATCH[0], "_next_data"), (NEXT_BATCH[0], "_try_put_index")
# Without them: workers get no probe, and starting and stopping them counts as Python code.
_LOADERS = NEXT_BATCH[0], "/torchdata/stateful_dataloader/stateful_dataloader.py"
START_WORKERS = tuple((path, "__init__") for path in _LOADERS)
STOP_WORKERS = tuple((path, "_shutdown_workers") for path in _LOADERS)
# Without them: a step that saves a checkpoint counts as steady.
SAVES = (
    ("/torch/serialization.py", "save"),
    ("/safetensors/torch.py", "save_file"),
    ("/transformers/trainer.py", "_save_checkpoint"),
    ("/trainer/trainer.py", "save_checkpoint"),
)
# Without them: these phases are found from the operators, less exactly.
EVALUATIONS = ("/transformers/trainer.py", "evaluation_loop"), ("/loops/evaluation_loop.py", "run")
GENERATE = "/transformers/generation/utils.py", "generate"
# Without it: --limit overlooks the kernels that a CUDA graph replays.
GRAPH_REPLAY = "/torch/cuda/graphs.py", "replay"
# Without it: a rank that leaves its group before the end is known only by its environment.
JOIN_JOB = "/torch/distributed/distributed_c10d.py", "init_process_group"
# Without it: no warning that the work of spawned processes is missing.
SPAWN = "/torch/multiprocessing/spawn.py", "start_processes"
# Without them: what --shapes keeps alive under torch.func is taken for a leak of the user's.
FUNC_TRANSFORMS = (
    ("/torch/_functorch/vmap.py", "vmap_increment_nesting"),
    ("/torch/_functorch/eager_transforms.py", "grad_increment_nesting"),
    ("/torch/_functorch/eager_transforms.py", "jvp_increment_nesting"),
)

# Methods that are recognised on the stack. Without them: advice is not in the library's terms.
_LIBRARIES: dict[tuple[str, str], Library] = {
    ("/transformers/trainer.py", "train"): "Transformers",
    ("/transformers/trainer.py", "evaluation_loop"): "Transformers",
    ("/trainer/trainer.py", "_run"): "Lightning",
    ("/transformers/pipelines/base.py", "forward"): "pipeline",
}

COMPILE_LOGGER = "torch._utils_internal"  # Without it: no compiles and no framework signposts.

_OPERATORS_PER_BLOCK = 512
_BLOCK_COUNTER = (
    "_ZZN5torch8profiler4impl19ThreadLocalSubqueue14TorchOpStorage10EventBlock"
    "INS1_21KinetoObserverContext5EventELm512EEC4EvE8counter_"
)


def called_object(frame: FrameType) -> Any:
    """Give the object whose method this is."""
    return frame.f_locals.get("self")


def module_arguments(frame: FrameType) -> list[object]:
    """List a call's arguments. Transformers' models say what their first one is called."""
    variables = frame.f_locals
    return _with_first_named(variables["self"], variables["args"], variables["kwargs"])


def generation_arguments(frame: FrameType) -> list[object]:
    variables = frame.f_locals
    model, keywords = variables.get("self"), variables.get("kwargs", {})
    return _with_first_named(model, [variables.get("inputs")], keywords)


def generation_setting(frame: FrameType, name: str) -> Any:
    """Read a setting of `GENERATE` from its arguments, or else from its configuration."""
    variables = frame.f_locals
    config = getattr(variables.get("self"), "generation_config", None)
    given = variables.get(name), variables.get("kwargs", {}).get(name)
    configured = (
        getattr(each, name, None) for each in (variables.get("generation_config"), config)
    )
    return next((value for value in (*given, *configured) if value is not None), None)


def _with_first_named(model: Any, positional: Any, keywords: Any) -> list[object]:
    name = getattr(type(model), "main_input_name", None)
    first = [{name: each} for each in positional[:1] if isinstance(name, str)]
    return [*first, *positional, keywords]


def library_of(frame: FrameType) -> Library | None:
    path, function = frame.f_code.co_filename.replace("\\", "/"), frame.f_code.co_name
    matches = (
        v for (end, name), v in _LIBRARIES.items() if name == function and path.endswith(end)
    )
    return next(matches, None)


def dropout_base(torch: Any) -> Any:
    return torch.nn.modules.dropout._DropoutNd


def batch_norm_base(torch: Any) -> Any:
    return torch.nn.modules.batchnorm._BatchNorm


def is_quantised_or_offloaded(module: Any) -> bool:
    """Read the marks that Transformers and Accelerate leave."""
    attributes = vars(module)
    places = attributes.get("hf_device_map") or {}
    is_offloaded = len(places) > 1 and any(each in ("cpu", "disk") for each in places.values())
    return bool(attributes.get("hf_quantizer") or is_offloaded)


def is_optimizer_step(frame: FrameType) -> bool:
    """Tell `OPTIMIZER_STEP` from the other functions of that name in its file."""
    return frame.f_code.co_name != "wrapper" or "profile_hook_step" in frame.f_code.co_qualname


def stepped_optimizer(frame: FrameType) -> Any:
    variables = frame.f_locals
    return variables["optimizer"] if "optimizer" in variables else variables["args"][0]


def is_start_of_workers(frame: FrameType) -> bool:
    """Tell `START_WORKERS` from the other functions of that name in their files."""
    return "MultiProcessing" in frame.f_code.co_qualname


def started_loader(frame: FrameType) -> Any:
    return frame.f_locals["loader"]


def fetched_dataset(iterator: Any) -> Any:
    return iterator._dataset


def draws_batches(iterator: Any) -> bool:
    """Say whether each draw from the sampler is the indices of a batch's samples.

    An iterable dataset's indices are dummies. With `batch_size=None`, only a sampler that has a
    batch size is known to draw batches.
    """
    has_batches = iterator._auto_collation or hasattr(iterator._index_sampler, "batch_size")
    return bool(iterator._dataset_kind == 0 and has_batches)


def drawn_indices(frame: FrameType) -> tuple[int, int] | None:
    """As one of `DRAW_INDICES` returns, give a batch's position and its number of indices."""
    variables = frame.f_locals
    iterator, indices = variables["self"], variables.get("index")
    if not (draws_batches(iterator) and isinstance(indices, Sized)):
        return None
    has_workers = hasattr(iterator, "_send_idx")
    return iterator._send_idx - 1 if has_workers else iterator._num_yielded, len(indices)


def delivered_batch(next_batch: FrameType) -> tuple[int, object]:
    """As `NEXT_BATCH` returns, give the batch's position, and the batch."""
    variables = next_batch.f_locals
    return variables["self"]._num_yielded - 1, variables.get("data")


def batch_size(iterator: Any) -> int | None:
    sampler = iterator._index_sampler if iterator._auto_collation else None
    return getattr(sampler, "batch_size", None)


def version(tensor: Any) -> int:
    """Give a number that grows when the tensor is changed in place."""
    return int(tensor._version)


def loader_iterator_class(torch: Any) -> Any:
    """Without it, batches are not seen once tracing has ended, and `%%gputry` fails."""
    return torch.utils.data.dataloader._BaseDataLoaderIter


def batches_delivered(iterator: Any) -> int:
    return int(iterator._num_yielded)


def planned_steps(frame: FrameType) -> int | None:
    """Ask the trainer whose method this is how many updates it will make in all."""
    trainer = called_object(frame)
    if frame.f_code.co_name == "train":
        return int(trainer.state.max_steps)
    if library_of(frame) != "Lightning" or not trainer.training:
        return None
    steps = trainer.estimated_stepping_batches
    return int(steps) if 0 < steps < float("inf") else None


def never_compiled(torch: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a plain function as `torch.compiler.disable` would, at no cost and with no import.

    Without it, Dynamo tries to trace the function, and breaks the graph further in.
    """
    vars(function)["_torchdynamo_disable"] = True
    hide_from_dynamo(torch, [function])
    return function


def worker_count(iterator: Any) -> int:
    return int(getattr(iterator, "_num_workers", 0))


def batch_fetchers() -> tuple[Any, ...]:
    """Without them, nothing is seen inside workers."""
    fetch = sys.modules["torch.utils.data._utils.fetch"]
    return fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher


def child_modules(module: Any) -> Iterable[tuple[str, Any]]:
    """Unlike `named_children`, this runs none of the user's code."""
    return tuple(vars(module).get("_modules", {}).items())


def own_weights(module: Any) -> list[Any]:
    """List a module's parameters and buffers. Without them, weights have no module."""
    attributes = vars(module)
    return [*attributes.get("_parameters", {}).values(), *attributes.get("_buffers", {}).values()]


def optimizer_state(optimizer: Any) -> list[tuple[Any, list[Any]]]:
    """Pair each weight that an optimizer updates with the values of its state."""
    attributes = vars(optimizer)
    state = {id(weight): each for weight, each in attributes.get("state", {}).items()}
    weights = (w for group in attributes.get("param_groups", ()) for w in group["params"])
    pairs = ((weight, state.get(id(weight))) for weight in weights)
    return [(weight, [*each.values()] if isinstance(each, dict) else []) for weight, each in pairs]


def logged_signpost(record: logging.LogRecord) -> tuple[str, str, dict[str, Any]] | None:
    match record.args:
        case (str(category), str(name), dict(parameters)):
            return category, name, parameters
    return None


def logged_compile(record: logging.LogRecord) -> dict[str, Any] | None:
    """The fields of Dynamo's metrics, which differ by release."""
    match record.args:
        case (metrics,) if hasattr(metrics, "start_time"):
            return vars(metrics)
    return None


def graph_breaks() -> Iterator[tuple[str, list[tuple[str, int]]]]:
    """List each break so far, with its stack's files and lines. Without it, none is marked."""
    for each in getattr(sys.modules.get("torch._dynamo.utils"), "graph_break_reasons", ()):
        yield str(each.reason), [(frame.filename, frame.lineno) for frame in each.user_stack]


def compiled_graph_count() -> int:
    """Count the graphs that Dynamo has compiled. Without it, `%%gputimeit` sees no recompile."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))


def operator_counter(torch: Any) -> Callable[[], int] | None:
    """Make a function that reads how many operators the profiler has stored.

    The profiler numbers its blocks of events with a counter, which Linux builds export. Without it
    the limit is cruder.
    """
    try:
        blocks = ctypes.c_uint64.in_dll(ctypes.CDLL(torch._C.__file__), _BLOCK_COUNTER)
    except (AttributeError, OSError, ValueError):
        return None
    return lambda: blocks.value * _OPERATORS_PER_BLOCK


def quick_span(torch: Any) -> Any:
    """Makes spans that last under a microsecond."""
    return torch._C._profiler._RecordFunctionFast


def experimental_config(torch: Any, **wanted: bool) -> tuple[Any, set[str]]:
    """A config with those of the wanted settings that this release has, and the rest's names."""
    make = torch._C._profiler._ExperimentalConfig
    known = {}
    for name in (name for name, is_wanted in wanted.items() if is_wanted):
        with suppress(TypeError):
            make(**{name: True})
            known[name] = True
    return make(**known), {name for name in wanted if wanted[name] and name not in known}


def can_trace_gpu(torch: Any) -> bool:
    """Say whether this build can trace a GPU. Asking initialises the driver."""
    return torch.autograd.ProfilerActivity.CUDA in torch.profiler.supported_activities()


def stop_profiler(torch: Any, profiler: Any) -> Any:
    """Stop without the built-in wait, which would create a context on the current device."""
    internals = torch.autograd.profiler
    try:
        profiler.kineto_results = True  # Marks it as finished, for `another_profiler_is_on`.
        return internals._disable_profiler()
    finally:
        internals._run_on_profiler_stop()


def stop_recording_operators(torch: Any) -> bool:
    """Stop recording new operators on all threads, and say whether this release can."""
    with suppress(AttributeError, RuntimeError, TypeError):
        torch.autograd._toggle_collection_dynamic(False, {torch.autograd.ProfilerActivity.CPU})
        return True
    return False


def forget_profiler(torch: Any, profiler: Any) -> None:
    """Give up a profiler that can no longer be stopped."""
    profiler.kineto_results = True
    torch.autograd.profiler._run_on_profiler_stop()


def stop_orphaned_profiler(torch: Any, profiler: Any) -> None:
    """Stop a profiler whose thread has ended, by first turning it on for this thread too.

    Kept for Colab's PyTorch 2.11: it, and earlier releases, could otherwise never start another.
    """
    with suppress(RuntimeError):
        torch.autograd.profiler._enable_profiler(profiler.config(), profiler.kineto_activities)
        stop_profiler(torch, profiler)


def record_on_this_thread(torch: Any, enabled: bool) -> None:
    """A forked child would otherwise keep storing events that nobody will read."""
    torch.autograd._enable_record_function(enabled)


def this_thread_is_profiled(torch: Any) -> bool:
    return bool(torch.autograd._profiler_enabled())


def another_profiler_is_on(torch: Any) -> bool:
    internals = torch.autograd.profiler
    if this_thread_is_profiled(torch) or internals._is_profiler_enabled:
        return True
    # One that is warming up on a schedule sets neither flag. Searching the heap for it is slow,
    # so first ask whether torch.profiler has ever been used.
    if not internals.KinetoStepTracker._step_dict:
        return False
    return any(
        type(found) is internals.profile
        and getattr(found, "entered", False)
        and found.kineto_results is None
        for found in gc.get_referrers(internals.profile)
    )


def before_any_profiler_starts(undo: ExitStack, torch: Any, callback: Callable[[], None]) -> None:
    """Patch the starts to call `callback` first.

    Without this, a profiler started over ours costs us the trace.
    """

    def start(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        callback()
        return original(*args, **kwargs)

    for name in ("_prepare_profiler", "_enable_profiler"):  # NVTX mode calls only the second.
        if hasattr(torch.autograd.profiler, name):
            wrap(undo, torch.autograd.profiler, name, start)


def rocm_devices_with_context(torch: Any) -> list[int]:
    has_context = torch._C._cuda_hasPrimaryContext
    return [device for device in range(torch.cuda.device_count()) if has_context(device)]


def hide_from_dynamo(
    torch: Any, functions: Iterable[Callable[..., Any]], with_callees: bool = True
) -> None:
    """Without it Dynamo inspects our callbacks as frames, though it compiles nothing for them."""
    with suppress(AttributeError):
        frames = torch._C._dynamo.eval_frame  # The C half: Dynamo itself stays unimported.
        for function in functions:
            if hasattr(frames, "set_code_exec_strategy"):
                skip, usual = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
                strategy = frames._FrameExecStrategy(skip, skip if with_callees else usual)
                frames.set_code_exec_strategy(function.__code__, strategy)
            else:
                frames.skip_code(function.__code__)


def tf32_is_allowed(torch: Any) -> bool | None:
    """Try `fp32_precision` first: once that has been set, reading `allow_tf32` raises."""
    matmul = torch.backends.cuda.matmul
    with suppress(AttributeError, RuntimeError, AssertionError):
        if matmul.fp32_precision == "tf32":
            return True
    with suppress(AttributeError, RuntimeError):
        return bool(matmul.allow_tf32)
    return None
