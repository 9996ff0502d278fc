"""Choosing the framework to trace. Only one can be, because each needs CUPTI for itself."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Iterator
from functools import reduce

from nbprof.capture.backends.base import Backend, Requests, WaitReason
from nbprof.capture.lines.hook import Watches
from nbprof.capture.logs import Logs
from nbprof.errors import RecordingError
from nbprof.model.facts import Facts
from nbprof.model.notes import Note
from nbprof.options import FRAMEWORKS, Options

_CLASSES: list[type[Backend]] = [
    importlib.import_module(f"{__package__}.{folder}.backend").BACKEND
    for folder in FRAMEWORKS.values()
]
_NONE_IMPORTED = WaitReason(
    f"neither {' nor '.join(each.name for each in _CLASSES)} was imported; with a CUDA build of "
    "PyTorch (--force imports it), the kernels of CuPy, Numba and other libraries are traced too",
    "when the code had imported PyTorch or started JAX",
)


class Backends:
    """All the back ends of one recording."""

    def __init__(self, options: Options, logs: Logs, requests: Requests):
        self._all = [each(options, logs, requests) for each in _CLASSES]
        self._allowed = [each for each in self._all if options.framework in ("auto", each.module)]
        self._is_forced = options.force

    def __iter__(self) -> Iterator[Backend]:
        return iter(self._all)

    def watches(self) -> Watches:
        return {function: watch for each in self for function, watch in each.watches().items()}

    def open(self) -> None:
        for backend in self:
            backend.open()

    def after_tracing(self) -> None:
        for backend in self:
            backend.after_tracing()

    def watch_steps(self) -> bool:
        sees_all = [backend.watch_steps() for backend in self]
        return all(sees_all)

    def close(self) -> None:
        for backend in self:
            backend.close()

    def facts(self) -> Facts:
        return reduce(lambda facts, backend: backend.with_facts(facts), self, Facts())

    def have_a_context(self) -> bool:
        """Say whether any device has a context, and so may have done work."""
        return any(backend.devices_with_context() for backend in self)

    def import_one(self) -> None:
        """Import the first framework that is installed, unless one is imported already."""
        allowed = self._allowed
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

    def choose(self) -> Backend | WaitReason:
        """Return the ready back end with the highest priority, or else a reason to wait.

        If none is ready, --force takes the imported one with the lowest priority.
        """
        imported = [backend for backend in self._allowed if backend.is_imported]
        imported.sort(key=lambda backend: -backend.priority)
        reason = None
        for backend in imported:
            if (reason := backend.reason_to_wait()) is None:
                return backend
        if reason:
            return imported[-1] if self._is_forced else reason
        if len(self._allowed) > 1:
            return _NONE_IMPORTED
        name = self._allowed[0].name
        return WaitReason(
            f"{name} was not imported (--force imports it)", f"when {name} was imported"
        )

    def notes(self, traced: Backend) -> list[Note]:
        """Name the frameworks that were imported and not traced."""
        return [
            Note(
                "other-framework",
                f"{traced.name} was traced, and not {other.name}; --framework {other.module} "
                "chooses that.",
                warning=other in self._allowed and other.reason_to_wait() is None,
            )
            for other in self
            if other is not traced and other.is_imported
        ]
