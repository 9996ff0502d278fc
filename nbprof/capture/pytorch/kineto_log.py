"""Keeping Kineto's log, which it writes straight to file descriptor 2, out of the cell.

Its log level cannot do that: the level is fixed by the process's first trace, and silencing
it would also hide the only statement of why CUPTI refused.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_STDERR = 2
_KINETO_LINE = re.compile(
    rb"^(?:(?:VERBOSE|INFO|WARNING|ERROR|STAGE|USDT):\d{4}-\d\d-\d\d "
    rb"|\[W.*(?:kineto|profiler|collection|CPUAllocator)\w*\.cpp"
    rb"|ERROR: External init callback).*\n?",
    re.MULTILINE,
)
_CUPTI_ERROR = re.compile(rb"CUPTI_ERROR_\w+")


@contextmanager
def kineto_log_captured(cupti_errors: set[str]) -> Iterator[None]:
    """Add the names of CUPTI's errors to the set. Whatever else is written passes through."""
    with ExitStack() as cleanup:
        try:
            log = cleanup.enter_context(tempfile.TemporaryFile())
            stderr = os.dup(_STDERR)
        except OSError:  # No temporary folder or no stderr: noise is the lesser evil.
            yield
            return
        os.dup2(log.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(stderr, _STDERR)
            os.close(stderr)
            log.seek(0)
            written = log.read()
            cupti_errors.update(name.decode() for name in _CUPTI_ERROR.findall(written))
            if others := _KINETO_LINE.sub(b"", written).lstrip(b"\n"):
                with suppress(OSError):
                    os.write(_STDERR, others)
