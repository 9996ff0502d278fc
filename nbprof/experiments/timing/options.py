"""The options of `%%gputimeit` and `nbprof.timeit`."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import Any

from nbprof.errors import OptionError

DEFAULT_SECONDS = 1


@dataclass(frozen=True)
class TimingOptions:
    over: Mapping[str, Collection[Any]] | None = None
    seconds: float | None = None
    warm_cache: bool = False

    def __post_init__(self) -> None:
        seconds = self.seconds
        if not (seconds is None or (isinstance(seconds, Real) and 0 < seconds < math.inf)):
            raise OptionError(f"seconds must be a positive number, not {seconds!r}")
        if not isinstance(self.over, Mapping | None):
            raise OptionError("over must map a name to its values, as in over={'n': [128, 512]}")
        for name, values in (self.over or {}).items():
            if not (isinstance(name, str) and name.isidentifier()):
                raise OptionError(f"{name!r} cannot be swept, as it is not a name")
            if isinstance(values, str) or not (isinstance(values, Collection) and len(values)):
                raise OptionError(f"{name} needs a list of values to sweep, not {values!r}")

    def points(self) -> Iterator[dict[str, Any]]:
        """List each combination of the swept values. With no sweep there is one, which is empty."""
        over = self.over or {}
        return (dict(zip(over, values, strict=True)) for values in product(*over.values()))
