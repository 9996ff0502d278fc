"""What kind of program was recorded, so that the report speaks of it and advises what it can do."""

from __future__ import annotations

import re
from functools import cached_property

from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.core.names import GRAPH_LAUNCH, annotated, named
from nbprof.analysis.core.precision import FIRST_WITH_TF32, capability_of
from nbprof.analysis.time.causes import Cause
from nbprof.model.events import Kind
from nbprof.model.trace import Trace

_TENSORFLOW = re.compile("EagerExecute|ExecutorState::|FunctionRun|SessionRun|TFE_")
_TORCH_KERNEL = re.compile("at::native")
_BACKWARD_KERNEL = re.compile("backward|dgrad|wgrad|_bwd", re.IGNORECASE)
COMPILED_REGION = re.compile("^Torch-Compiled Region|^CompiledFunction")
_COMPILED_KERNEL = re.compile("^triton_(poi|red|per|tem|for)?_")


class Program:
    def __init__(self, trace: Trace, host: HostEvents, generates: bool) -> None:
        self._trace, self._host, self.generates = trace, host, generates

    @cached_property
    def has_operators(self) -> bool:
        """Whether the recording would show operators. Nsight's never do."""
        return self._trace.is_live or bool(self._trace.events.is_a(Kind.OPERATOR).any())

    @cached_property
    def framework(self) -> str | None:
        """ "PyTorch", "JAX" or "TensorFlow". None for any other program, such as one in C++."""
        trace = self._trace
        if trace.provenance.is_xla:
            return "TensorFlow" if any(map(_TENSORFLOW.match, trace.strings)) else "JAX"
        return "PyTorch" if self.has_operators or self._has(Kind.KERNEL, _TORCH_KERNEL) else None

    @cached_property
    def trains(self) -> bool:
        return len(self._host.backward) > 0 or self._has(Kind.KERNEL, _BACKWARD_KERNEL)

    @cached_property
    def is_compiled(self) -> bool:
        """Whether any of it went through torch.compile."""
        in_regions = annotated(self._trace, COMPILED_REGION).any()
        return bool(in_regions or self._trace.compiles or self._has(Kind.KERNEL, _COMPILED_KERNEL))

    @cached_property
    def uses_graphs(self) -> bool:
        return self._has(Kind.RUNTIME, GRAPH_LAUNCH)

    @cached_property
    def capability(self) -> tuple[int, int]:
        return capability_of(self._trace)

    @property
    def autocast(self) -> str:
        """Name the mixed precision that the GPU has."""
        if self.capability >= FIRST_WITH_TF32:
            return "bfloat16 `torch.autocast`"
        return f"float16 `torch.autocast`{', with a `GradScaler`' if self.trains else ''}"

    def label(self, cause: Cause) -> str:
        return "host code" if self._is_any_code(cause) else cause.label

    def phrase(self, cause: Cause) -> str:
        return "waiting for code on the host" if self._is_any_code(cause) else cause.phrase

    def phrase_on_host(self, cause: Cause) -> str:
        return "in code on the host" if self._is_any_code(cause) else cause.phrase_on_host

    def _is_any_code(self, cause: Cause) -> bool:
        """Whether the time between calls may be any language's, since no operators are shown."""
        return cause is Cause.PYTHON and not self.has_operators

    def _has(self, kind: Kind, pattern: re.Pattern[str]) -> bool:
        return bool(named(self._trace, kind, pattern).any())
