"""Brief changes to what the whole process shares: functions, modules and standard error."""

from __future__ import annotations

import functools
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import ModuleType
from typing import Any

_STDERR = 2


def call_before(
    callback: Callable[[], None], module: ModuleType, names: Iterable[str]
) -> Callable[[], None]:
    """Patch those of these functions that exist to run `callback` first, and return the undo."""
    originals = {name: getattr(module, name) for name in names if hasattr(module, name)}

    def patched(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            callback()
            return original(*args, **kwargs)

        return call

    patches = {name: patched(original) for name, original in originals.items()}
    vars(module).update(patches)
    return lambda: vars(module).update(
        {name: originals[name] for name in patches if vars(module).get(name) is patches[name]}
    )


@contextmanager
def modules_stubbed(*names: str) -> Iterator[None]:
    """Make an import of any of these, none of which is imported yet, give an empty module.

    Kept for Colab's JAX 0.7.
    """
    sys.modules.update({name: ModuleType(name) for name in names})
    try:
        yield
    finally:
        for name in names:
            del sys.modules[name]


@contextmanager
def stderr_filtered(keep: Callable[[bytes], bytes]) -> Iterator[None]:
    """Hold back all that is written to file descriptor 2, and then write what `keep` returns."""
    with ExitStack() as cleanup:
        try:
            cleanup.callback(os.close, stderr := os.dup(_STDERR))
            log = cleanup.enter_context(tempfile.TemporaryFile())
            os.close(os.dup(_STDERR))  # The block may need a descriptor more than we do.
        except OSError:  # With no stderr, temporary folder or descriptors, let the noise through.
            cleanup.close()
            log = None
        if log is None:
            yield
            return
        os.dup2(log.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(stderr, _STDERR)
            log.seek(0)
            if kept := keep(log.read()):
                with suppress(OSError):
                    os.write(_STDERR, kept)
