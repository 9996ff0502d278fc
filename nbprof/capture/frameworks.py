"""Choosing the framework to trace. Only one can be, because both need CUPTI."""

from __future__ import annotations

import importlib
import importlib.util

from nbprof.capture.backend import Backend, Obstacle
from nbprof.capture.jax.backend import JaxBackend
from nbprof.capture.pytorch.backend import TorchBackend
from nbprof.errors import RecordingError
from nbprof.model.notes import Note
from nbprof.options import Options

_NEITHER = Obstacle(
    "neither PyTorch nor JAX was imported; with a CUDA build of PyTorch (--force imports it), the "
    "kernels of CuPy, Numba and other libraries are traced too",
    "when the code had imported PyTorch or started JAX",
)


class Frameworks:
    def __init__(self, options: Options) -> None:
        self.pytorch = TorchBackend()
        self._jax = JaxBackend()
        self._options = options

    def import_one(self) -> None:
        """For --force."""
        allowed = [each for each in (self.pytorch, self._jax) if self._is_allowed(each)]
        if any(backend.is_imported for backend in allowed):
            return
        backend = next((b for b in allowed if importlib.util.find_spec(b.module)), allowed[0])
        try:
            importlib.import_module(backend.module)
        except ImportError as error:
            missing = error.name or backend.module
            raise RecordingError(
                f"{backend.name} cannot be imported ({missing} is missing)"
            ) from None

    def choose(self) -> Backend | Obstacle:
        """The back end that can start now, or else what the likeliest one waits for."""
        # Starting JAX's back ends is deliberate, while PyTorch may be there only to load data.
        order: list[Backend] = [self._jax, self.pytorch]
        allowed = [b for b in order[:: -1 if self.pytorch.uses_a_gpu else 1] if self._is_allowed(b)]
        imported = [backend for backend in allowed if backend.is_imported]
        obstacle = None
        for backend in imported:
            if (obstacle := backend.find_obstacle()) is None:
                return backend
        if obstacle:
            return imported[-1] if self._options.force else obstacle
        if len(allowed) > 1:
            return _NEITHER
        name = allowed[0].name
        return Obstacle(
            f"{name} was not imported (--force imports it)", f"when {name} was imported"
        )

    def notes(self, traced: Backend) -> list[Note]:
        return [
            Note(
                f"{traced.name} was traced, and not {other.name}; --framework {other.module} "
                "chooses that.",
                warning=self._is_allowed(other) and other.find_obstacle() is None,
            )
            for other in (self.pytorch, self._jax)
            if other is not traced and other.is_imported
        ]

    def _is_allowed(self, backend: Backend) -> bool:
        return self._options.framework in ("auto", backend.module)
