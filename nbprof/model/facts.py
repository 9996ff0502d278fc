"""What the running program said of itself, on which advice depends. No other tool saves these."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from nbprof.model.markers import Marker
from nbprof.model.timed import Timed

Library: TypeAlias = Literal["Transformers", "Lightning", "pipeline"]
"""What ran the loop: Transformers' Trainer, Lightning's, or a pipeline of Transformers."""


@dataclass(frozen=True)
class Statement:
    """A statement of the user's as it was typed, or the header of a compound one."""

    file: str
    line: int
    text: str

    @property
    def last_line(self) -> int:
        return self.line + self.text.count("\n")


@dataclass(frozen=True)
class Named:
    class_name: str
    variable: str | None
    """The global variable that held it, if one did."""


@dataclass(frozen=True)
class ModelFacts(Named):
    """A module that was called from outside any other."""

    dtype: str | None = None
    """That of most of its weights, such as "bfloat16". None if it has none."""
    is_on_cpu: bool = False
    is_quantised: bool = False
    """Or offloaded. Neither kind can be compiled."""
    has_dropout: bool = False
    has_batch_norm: bool = False
    has_multihead_attention: bool = False
    is_from_transformers: bool = False
    has_built_in_forward: bool = False
    """As `nn.Sequential` has. Such a module's own `compile()` does nothing."""


@dataclass(frozen=True)
class ModelCall(Marker):
    model: int
    """Index into `Facts.models`."""
    in_training_mode: bool
    records_graphs: bool


@dataclass(frozen=True)
class OptimizerFacts(Named):
    takes: tuple[str, ...] = ()
    """Which of `fused` and `foreach` it accepts."""


@dataclass(frozen=True)
class LoaderFacts(Named):
    batch_size: int | None = None
    is_iterable: bool = False


@dataclass(frozen=True)
class LibraryFacts(Named):
    """The trainer or the pipeline."""

    library: Library
    arguments: Named | None = None
    """A Trainer's."""
    can_pad: bool = True
    """Whether a pipeline could make batches."""


@dataclass(frozen=True)
class KerasRun(Named):
    """A call of a Keras model's `fit`, `evaluate` or `predict`. The names are its input's."""

    method: str
    source: Literal["arrays", "tf.data", "PyDataset", "DataLoader", "other"]
    batch_size: int | None
    has_one_batch: bool
    steps_per_execution: int
    is_jitted: bool
    runs_eagerly: bool
    stages: tuple[str, ...] = ()
    """Those of a `tf.data` pipeline, such as "Prefetch" and "ParallelMap"."""
    workers: int = 1
    """A PyDataset's."""
    is_stateful: bool = False
    """Whether a layer keeps a state for each row of the batch, whose size is then fixed."""


@dataclass(frozen=True)
class Layer:
    path: tuple[str, ...]
    """The Keras names, from its model's down to its own."""
    class_name: str


@dataclass(frozen=True)
class HostSample(Marker):
    """Running totals for the recording thread."""

    cpu_ns: int
    core_wait_ns: int
    """Its time ready to run, with no core to run on."""
    other_threads_cpu_ns: int
    """That of the user's other Python threads."""


@dataclass(frozen=True)
class Facts(Timed):
    models: tuple[ModelFacts, ...] = ()
    model_calls: tuple[ModelCall, ...] = ()
    optimizers: tuple[OptimizerFacts, ...] = ()
    loaders: tuple[LoaderFacts, ...] = ()
    library: LibraryFacts | None = None
    keras: KerasRun | None = None
    """The one that took the longest."""
    keras_validation: KerasRun | None = None
    """The last validation inside that run."""
    layers: tuple[Layer, ...] = ()
    detects_anomalies: bool = False
    blocks_launches: bool = False
    """Whether CUDA_LAUNCH_BLOCKING was set, which counts only if that came before CUDA began."""
    is_gpu_build: bool | None = None
    has_torch_variable: bool = True
    """Whether the user's code can say `torch` with no import."""
    switch_interval_ns: int = 5_000_000
    """How long a thread waits for the GIL before it asks for it."""
    host_samples: tuple[HostSample, ...] = ()
    statements: tuple[Statement, ...] = ()
    """Those that made the objects above, oldest first. A saved file has only those it quotes."""

    @property
    def core_wait_ns(self) -> int:
        """Count the wait that the samples show, which is none where there are no samples."""
        samples = self.host_samples
        return samples[-1].core_wait_ns - samples[0].core_wait_ns if samples else 0
