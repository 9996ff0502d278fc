"""What the recorded GPU can do."""

from __future__ import annotations

import re
from dataclasses import dataclass

from nbprof.model.trace import Trace

_UNKNOWN = (0, 0)
_NO_TENSOR_CORES = re.compile(r"GTX 16\d0|\bMX[45]\d0|\bT(400|500|550|600|1000|1200|2000)\b")
"""These have the compute capability of a T4, and lack its tensor cores."""
_FAST_AT_FLOAT64 = ((6, 0), (7, 0), (8, 0), (9, 0), (10, 0))
"""The others run float64 at a thirty-second of float32's rate, or less."""


@dataclass(frozen=True)
class Card:
    """Each ability is denied unless the card is known to have it, and each weakness likewise."""

    name: str
    is_amd: bool
    capability: tuple[int, int]
    """The compute capability of the oldest NVIDIA GPU, or (0, 0)."""

    @classmethod
    def of(cls, trace: Trace) -> Card:
        """Some traces name no device, and tell of it only by their calls and kernels."""
        devices, shown = trace.devices.info.values(), trace.provenance
        oldest = min(devices, key=lambda device: device.capability or (99, 0), default=None)
        name = (oldest and oldest.name) or "GPU"
        if shown.calls_hip or any("AMD" in (device.name or "") for device in devices):
            return cls(name, is_amd=True, capability=_UNKNOWN)
        stated = oldest.capability if oldest else None
        return cls(name, is_amd=False, capability=stated or shown.kernels_capability or _UNKNOWN)

    @property
    def is_known(self) -> bool:
        return self.is_amd or self.capability != _UNKNOWN

    @property
    def has_tensor_cores(self) -> bool:
        return self.capability >= (7, 0) and not _NO_TENSOR_CORES.search(self.name)

    @property
    def has_tf32(self) -> bool:
        """Such a GPU has bfloat16 too."""
        return self.capability >= (8, 0)

    @property
    def has_float8(self) -> bool:
        return self.capability >= (8, 9) or (
            self.is_amd and not re.search("MI[12]|Radeon", self.name)
        )

    @property
    def emulates_bfloat16(self) -> bool:
        return _UNKNOWN < self.capability < (8, 0)

    @property
    def is_slow_at_float64(self) -> bool:
        return self.capability not in (_UNKNOWN, *_FAST_AT_FLOAT64)

    @property
    def is_too_old_for_triton(self) -> bool:
        return _UNKNOWN < self.capability < (7, 0)
