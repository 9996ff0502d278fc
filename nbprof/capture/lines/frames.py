"""Reading a variable of the user's running code without keeping its other variables alive.

Before Python 3.13, `f_locals` copies every variable into the dict that `locals()` returns.
"""

from __future__ import annotations

import ctypes
import sys
from types import FrameType

if sys.version_info >= (3, 12):
    _get_variable = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 3)(("PyFrame_GetVar", ctypes.pythonapi))

    def variable_of(frame: FrameType, name: str) -> object:
        """Return the variable's value, or None if it has none."""
        try:
            return _get_variable(frame, name)
        except NameError:
            return None

else:
    _USES_ITS_LOCALS = frozenset(("locals", "vars", "exec", "eval"))
    _write_back = ctypes.PYFUNCTYPE(None, ctypes.py_object, ctypes.c_int)(
        ("PyFrame_LocalsToFast", ctypes.pythonapi)
    )

    def variable_of(frame: FrameType, name: str) -> object:
        """Return the variable's value, or None if it has none or the code uses that dict."""
        if not _USES_ITS_LOCALS.isdisjoint(frame.f_code.co_names):
            return None
        variables = frame.f_locals
        value = variables.get(name)
        if sys.getrefcount(variables) <= 3:  # The frame, this function and the call: no debugger.
            variables.clear()
            # This writes nothing, but keeps the next trace event from making the copy again.
            _write_back(frame, 0)
        return value
