"""What a trace's names show of the program as a whole."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from nbprof.formats.labels.patterns import Label, Patterns
from nbprof.model.events import Kind
from nbprof.model.trace import Provenance

_TENSORFLOW = re.compile("EagerExecute|ExecutorState::|FunctionRun|SessionRun|TFE_")
_HIP_CALL = re.compile("hip[A-Z]")
# A transposed convolution's forward pass runs the kernels for an input's gradient.
_BACKWARD_KERNEL = re.compile("wgrad|(backward|_bwd)(?<!igemm_bwd)(?!_?data)")
_QUANTISED_KERNEL = re.compile(
    "kDequantizeBlockwise|kgemm_4bit|kInt8VectorQuant|kdequant_mm_int32|[Mm]arlin|gptq|awq|exllama"
)
"""Those of bitsandbytes, GPTQ and AWQ."""
CAPABILITIES = Patterns({(8, 0): "^ampere_", (7, 5): "^turing_", (7, 0): "^volta_"})
LIBRARIES = Patterns(
    {
        "Transformers": r"transformers/trainer\.py\(\d+\): (train|_inner_training_loop)$",
        "pipeline": r"transformers/pipelines/base\.py\(\d+\): forward$",
        "Lightning": r"lightning(/pytorch)?/loops/",
        "Keras": r"keras/.*/(trainer|training)\.py\(\d+\): fit$",
    }
)


def described(provenance: Provenance, names: Mapping[Kind, Sequence[str]]) -> Provenance:
    """`names` has the distinct names of each kind of event."""
    kernels = names[Kind.KERNEL]
    return replace(
        provenance,
        framework=_framework(provenance, names),
        library=next(_labels(LIBRARIES, names[Kind.PYTHON]), None),
        calls_hip=any(map(_HIP_CALL.match, names[Kind.RUNTIME])),
        kernels_capability=max(_labels(CAPABILITIES, (k[:8] for k in kernels)), default=None),
        has_backward_kernels=any(_BACKWARD_KERNEL.search(name.lower()) for name in kernels),
        has_quantised_kernels=any(map(_QUANTISED_KERNEL.search, kernels)),
    )


def _framework(
    provenance: Provenance, names: Mapping[Kind, Sequence[str]]
) -> Literal["PyTorch", "JAX", "TensorFlow"] | None:
    if provenance.is_xla:
        return "TensorFlow" if any(map(_TENSORFLOW.match, names[Kind.OPERATOR])) else "JAX"
    is_torch = names[Kind.OPERATOR] or any("at::native" in name for name in names[Kind.KERNEL])
    return "PyTorch" if is_torch else None


def _labels(patterns: Patterns[Label], names: Iterable[str]) -> Iterator[Label]:
    return filter(None, map(patterns.label, names))
