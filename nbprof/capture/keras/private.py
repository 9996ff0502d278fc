"""Every private name of Keras and `tf.data` that nbprof uses. The tests of `fit` try them all."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from traceback import walk_stack
from types import FrameType
from typing import Any

from nbprof.capture.lines.frames import variable_of

CALLBACKS = "keras.src.callbacks.callback_list"
CALLBACKS_IMPORT = "/keras/src/callbacks/callback_list.py", "<module>"
NEW_EPOCH = "keras.src.trainers.epoch_iterator:EpochIterator.__iter__"
MADE_BATCH = (
    "keras.src.trainers.data_adapters.py_dataset_adapter:PyDatasetAdapter._standardize_batch"
)
UPDATE = "keras.src.optimizers.base_optimizer:BaseOptimizer.apply"
BATCHES = "_get_iterator"
"""The method of an `EpochIterator` that gives the source of its batches."""

_LOOPS = ("fit", "evaluate", "predict")
_SOURCES = {
    "ArrayDataAdapter": ("arrays", "_inputs"),
    "TFDatasetAdapter": ("tf.data", "_dataset"),
    "PyDatasetAdapter": ("PyDataset", "py_dataset"),
    "TorchDataLoaderAdapter": ("DataLoader", "_dataloader"),
}


def back_end() -> str | None:
    """Name the module on which Keras runs, if Keras has been imported."""
    config = sys.modules.get("keras.src.backend.config")
    return config.backend() if config and hasattr(config, "backend") else None


def is_layer(value: object) -> bool:
    layer = getattr(sys.modules.get("keras.src.layers.layer"), "Layer", None)
    return layer is not None and issubclass(type(value), layer)


def inner_layers(layer: Any) -> list[Any]:
    """A Sequential also holds a Functional of the same layers, which opens no scope."""
    own = vars(layer)
    return [each for each in own.get("_layers", ()) if each is not own.get("_functional")]


def source_of(adapter: Any) -> tuple[Any, Any]:
    """Give the kind of a data adapter's input, and that input."""
    kind, attribute = _SOURCES.get(type(adapter).__name__, ("other", ""))
    return kind, getattr(adapter, attribute, None)


def first_batches(adapter: Any) -> list[Any]:
    """List those that were taken from a generator to learn its shapes."""
    return list(getattr(adapter, "_first_batches", None) or ())


def stages_of(dataset: Any) -> Iterator[tuple[str, Any]]:
    """Walk a `tf.data` pipeline from its end, giving each stage and a name such as "Batch"."""
    while dataset is not None:
        yield type(dataset).__name__.strip("_").partition("Dataset")[0], dataset
        is_source = "FlatMap" in type(dataset).__name__  # As `from_generator` is, over a map.
        dataset = None if is_source else vars(dataset).get("_input_dataset")


def batching_of(stage: Any) -> tuple[int, int]:
    """Give a batching stage's size, and the number of its samples, which is negative if unknown."""
    return int(stage._batch_size), int(stage._input_dataset.cardinality())


def restore_variables(model: Any) -> None:
    """On JAX, a model hands its variables to the loop, and has none if that ends early."""
    if hasattr(model, "jax_state_sync"):
        model.jax_state_sync()


def loop_of(callbacks: object) -> FrameType | None:
    """Find the loop further up this thread's stack that has these callbacks."""
    loops = (f for f, _ in walk_stack(sys._getframe()) if f.f_code.co_name in _LOOPS)
    return next((f for f in loops if variable_of(f, "callbacks") is callbacks is not None), None)


def epochs_to_run(callbacks: Any) -> int:
    loop = loop_of(callbacks)
    first = variable_of(loop, "initial_epoch") if loop else None
    return int(callbacks.params.get("epochs", 1) - (first or 0))
