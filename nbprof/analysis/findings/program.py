"""The one description of the recorded program, from which all advice is chosen."""

from __future__ import annotations

from dataclasses import dataclass

from nbprof.analysis.core.host import HostEvents
from nbprof.analysis.time.causes import Cause
from nbprof.model.events import Kind
from nbprof.model.roles import Role
from nbprof.model.trace import Settings, Trace

_FIRST_WITH_TENSOR_CORES, _FIRST_WITH_TF32 = (7, 0), (8, 0)


@dataclass(frozen=True)
class Card:
    is_amd: bool
    capability: tuple[int, int]
    """The compute capability of the oldest NVIDIA GPU, or (0, 0)."""

    @classmethod
    def of(cls, trace: Trace) -> Card:
        """Some traces name no device, and tell of it only by their calls and kernels."""
        devices, shown = trace.devices.info.values(), trace.provenance
        if shown.calls_hip or any("AMD" in (device.name or "") for device in devices):
            return cls(is_amd=True, capability=(0, 0))
        stated = min(filter(None, (device.capability for device in devices)), default=None)
        return cls(is_amd=False, capability=stated or shown.kernels_capability or (0, 0))

    @property
    def has_tensor_cores(self) -> bool:
        return self.capability >= _FIRST_WITH_TENSOR_CORES

    @property
    def has_tf32(self) -> bool:
        """Such a GPU has bfloat16 too."""
        return self.capability >= _FIRST_WITH_TF32


@dataclass(frozen=True)
class Program:
    framework: str | None
    """"PyTorch", "JAX" or "TensorFlow". None for any other program, such as one in C++."""
    library: str | None
    """The one that runs the training loop, where the trace shows it."""
    card: Card
    settings: Settings
    takes_our_options: bool
    """Whether nbprof recorded it, so that advice can name nbprof's options."""
    has_operators: bool
    """Nsight's traces never do."""
    trains: bool
    generates: bool
    is_compiled: bool
    """Whether any of it went through torch.compile."""
    uses_graphs: bool

    @classmethod
    def of(cls, trace: Trace, host: HostEvents, generates: bool) -> Program:
        events, shown = trace.events, trace.provenance
        has_operators = bool(events.is_a(Kind.OPERATOR).any())
        is_compiled = events.has(Role.COMPILED_REGION, Role.COMPILED_KERNEL).any()
        return cls(
            # A live trace is read with nbprof's own operators, which are then dropped.
            framework=shown.framework if has_operators or not trace.is_live else None,
            library=shown.library,
            card=Card.of(trace),
            settings=trace.settings,
            takes_our_options=trace.is_live,
            has_operators=has_operators,
            trains=len(host.backward) > 0 or shown.has_backward_kernels,
            generates=generates,
            is_compiled=bool(is_compiled or trace.compiles),
            uses_graphs=bool(events.has(Role.GRAPH_LAUNCH).any()),
        )

    @property
    def is_python(self) -> bool:
        """Whether the time between calls is known to be Python's."""
        return self.has_operators or self.takes_our_options

    @property
    def calls_in_words(self) -> str:
        """Say what the host's recorded calls go into."""
        if self.has_operators and self.framework:
            return self.framework
        return "operators and runtime calls" if self.takes_our_options else "runtime calls"

    @property
    def autocast(self) -> str:
        """Name the mixed precision that the GPU has."""
        if self.card.has_tf32:
            return "bfloat16 `torch.autocast`"
        return f"float16 `torch.autocast`{', with a `GradScaler`' if self.trains else ''}"

    def label(self, cause: Cause) -> str:
        return "host code" if self._is_any_code(cause) else cause.label

    def phrase(self, cause: Cause) -> str:
        return "waiting for code on the host" if self._is_any_code(cause) else cause.phrase

    def phrase_on_host(self, cause: Cause) -> str:
        return "in code on the host" if self._is_any_code(cause) else cause.phrase_on_host

    def _is_any_code(self, cause: Cause) -> bool:
        return cause is Cause.PYTHON and not self.is_python
