"""Brief changes to what the whole process shares: modules and standard error."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import ModuleType

_STDERR = 2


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
