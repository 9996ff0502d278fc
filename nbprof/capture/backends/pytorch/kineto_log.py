"""Keeping Kineto's log, which it writes straight to file descriptor 2, out of the cell.

Its log level cannot do that: the level is fixed by the process's first trace, and silencing
it would also hide the only statement of why CUPTI refused.
"""

from __future__ import annotations

import re
from contextlib import AbstractContextManager

from nbprof.capture.process.patches import stderr_filtered

_KINETO_LINE = re.compile(
    rb"^(?:(?:VERBOSE|INFO|WARNING|ERROR|STAGE|USDT):\d{4}-\d\d-\d\d "
    rb"|\[W.*(?:kineto|profiler|collection|CPUAllocator)\w*\.cpp"
    rb"|ERROR: External init callback).*\n?",
    re.MULTILINE,
)
_CUPTI_ERROR = re.compile(rb"CUPTI_ERROR_\w+")


def kineto_log_captured(cupti_errors: set[str]) -> AbstractContextManager[None]:
    """Add the names of CUPTI's errors to the set. Whatever else is written passes through."""

    def without_kinetos_lines(written: bytes) -> bytes:
        cupti_errors.update(name.decode() for name in _CUPTI_ERROR.findall(written))
        return _KINETO_LINE.sub(b"", written).lstrip(b"\n")

    return stderr_filtered(without_kinetos_lines)
