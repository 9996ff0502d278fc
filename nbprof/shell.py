"""Finding IPython without importing it."""

import sys
from typing import Any


def current_shell() -> Any:
    """Return the running IPython shell, or None."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython() if get_ipython else None
