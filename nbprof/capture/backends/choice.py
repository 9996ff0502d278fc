"""Choosing the framework to trace. Only one can be, because each needs CUPTI for itself."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from functools import reduce

from nbprof.capture.backends.base import Backend, Requests, WaitReason
from nbprof.capture.backends.mentions import mentioned_frameworks
from nbprof.capture.lines.hook import Watches
from nbprof.capture.logs import Logs
from nbprof.errors import RecordingError
from nbprof.gpu import driver
from nbprof.model.facts import Facts
from nbprof.model.notes import Note
from nbprof.options import FRAMEWORKS, Options

_CLASSES: list[type[Backend]] = [
    importlib.import_module(f"{__package__}.{folder}.backend").BACKEND
    for folder in FRAMEWORKS.values()
]
_WHEN_READY = "when the code had imported PyTorch, or started JAX or TensorFlow"


class Backends:
    """All the back ends of one recording."""

    def __init__(self, options: Options, logs: Logs, requests: Requests):
        self._all = [each(options, logs, requests) for each in _CLASSES]
        self._allowed = [each for each in self._all if options.framework in ("auto", each.module)]
        self._is_forced, self._sources = options.force, logs.sources
        self._mentioned: tuple[object, set[str]] = None, set()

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

        Only those that the code mentions count, if it mentions any. If none is ready, --force takes
        the imported one with the lowest priority.
        """
        imported = [backend for backend in self._allowed if backend.is_imported]
        is_open = len(self._allowed) > 1 and any(b.reason_to_wait() is None for b in imported)
        if (is_open or imported[1:]) and (mentioned := self._mentioned_now()):
            likely = [backend for backend in imported if backend.module in mentioned]
            imported = likely or (imported if self._is_forced else [])
        imported.sort(key=lambda backend: -backend.priority)
        reason = None
        for backend in imported:
            if (reason := backend.reason_to_wait()) is None:
                return backend
        if reason:
            return imported[-1] if self._is_forced else reason
        if len(self._allowed) > 1:
            return WaitReason(self._without_a_framework(), _WHEN_READY)
        name = self._allowed[0].name
        return WaitReason(
            f"{name} was not imported (--force imports it)", f"when {name} was imported"
        )

    def _mentioned_now(self) -> set[str]:
        """Looking takes a while, so look again only after an import or a new variable."""
        state = len(sys.modules), len(vars(sys.modules["__main__"]))
        if self._mentioned[0] != state:
            self._mentioned = state, mentioned_frameworks(self._sources)
        return self._mentioned[1]

    def _without_a_framework(self) -> str:
        """PyTorch's profiler sees the kernels of CuPy, Numba and any other library too."""
        if any(each.is_imported for each in self):
            return "the framework that the code names was not imported"
        if not driver.devices_with_context():
            return f"neither {' nor '.join(each.name for each in self)} was imported"
        if importlib.util.find_spec("torch"):
            return "nbprof traces the GPU through PyTorch, which was not imported: add --force"
        return "nbprof traces the GPU through PyTorch: install a CUDA build of it, and add --force"

    def notes(self, traced: Backend) -> list[Note]:
        """Name the frameworks that may have done work, and were not traced."""
        mentioned = self._mentioned[1]
        return [
            Note(
                "other-framework",
                f"{traced.name} was traced, and not {other.name}; --framework {other.module} "
                "chooses that.",
                warning=other in self._allowed,
            )
            for other in self
            if other is not traced and other.is_imported and other.reason_to_wait() is None
            if other.module in mentioned or not mentioned
        ]
