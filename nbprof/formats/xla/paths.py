"""What an operation's path says of it.

JAX's is as in "jit(step)/transpose(jvp(attention))/dot_general", and TensorFlow's as in
"StatefulPartitionedCall/gradient_tape/model/dense/MatMul".
"""

from __future__ import annotations

import re
from dataclasses import replace

from nbprof.model.details import Details, Phase

_NOT_A_SCOPE = re.compile(
    r"\bp?jit\(|->|^(while|body|cond|branch_\d+_fun|checkpoint|closed_call"
    r"|then|else|_\d+|gradient_tape|(Stateful)?PartitionedCall(_\d+)?)$"
)
_BACKWARD = re.compile(r"transpose\(jvp\(|\bgradient_tape/")
_KERAS_OPTIMIZER = re.compile(
    r"(sgd|n?adam(w|ax)?|rmsprop|ada(delta|grad|factor)|ftrl|lion|lamb|muon)(_\d+)*", re.IGNORECASE
)


def with_path(details: Details, path: str) -> Details:
    parts = (part for part in path.split("/")[:-1] if not _NOT_A_SCOPE.search(part))
    scopes = tuple(filter(None, (part.rpartition("(")[2].rstrip(")") for part in parts)))
    return replace(details, scopes=scopes or None, phase=_phase_of(path, scopes))


def details_of_operator(name: str, details: Details | None = None) -> Details:
    """`name` is TensorFlow's, as in "model/dense/MatMul:MatMul"."""
    return with_path(replace(details or Details(), hlo_op=name), name.partition(":")[0])


def is_backward(path: str) -> bool:
    return _BACKWARD.search(path) is not None


def _phase_of(path: str, scopes: tuple[str, ...]) -> Phase | None:
    if is_backward(path):
        return "backward"
    if any(map(_KERAS_OPTIMIZER.fullmatch, scopes[:1])):
        return "optimizer"
    return "forward" if scopes or "jvp(" in path else None
