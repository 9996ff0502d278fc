"""Keeping home folders, which name their owners, out of what is shown and saved."""

from __future__ import annotations

import os
import re
from functools import cache

_ANY_HOME = r"""(?:[A-Za-z]:|(?:/[\w-]+){1,2})?[\\/]+(?:home|Users|users)[\\/]+[^\\/\s"']+"""


def without_home(text: str) -> str:
    """The text with `~` for each home folder."""
    return _homes().sub("~", text) if "/" in text or "\\" in text else text


@cache
def _homes() -> re.Pattern[str]:
    own = os.path.expanduser("~").rstrip("\\/")
    homes = [rf"{re.escape(own)}(?![\w.-])"] * bool(own) + [r"/root(?=/)", _ANY_HOME]
    return re.compile(rf"(?<![\w./\\~])(?:{'|'.join(homes)})")
