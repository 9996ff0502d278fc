"""The result of `Profile.what_if`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

from nbprof.errors import OptionError

if TYPE_CHECKING:
    from nbprof.analysis.recording import Analysis
    from nbprof.analysis.replay.what_if import Prediction


class WhatIf:
    """A prediction of a steady step's time, or with no steps the window's. Print it for words."""

    def __init__(self, prediction: Prediction, sentence: str) -> None:
        self.before_ns, self.after_ns = prediction.before_ns, prediction.after_ns
        self.range_ns = prediction.untraced_ns[1], prediction.after_ns
        """From the result without the time that tracing added, to `after_ns` itself."""
        self.next_limit = prediction.next_limit.key
        """The cause that would then have the most of the critical path."""
        self._sentence = sentence

    def to_dict(self) -> dict[str, Any]:
        """Return all the figures as plain data that `json.dumps` accepts."""
        return {
            "before_ns": self.before_ns,
            "after_ns": self.after_ns,
            "range_ns": list(self.range_ns),
            "next_limit": self.next_limit,
        }

    def __str__(self) -> str:
        return self._sentence

    def __repr__(self) -> str:
        return f"<nbprof.WhatIf: {self._sentence}>"

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(self._sentence)


def try_change(
    analysis: Analysis, dataloader: float, host: float, gpu: float, kernels: Mapping[str, float]
) -> WhatIf:
    from nbprof.analysis.replay.replay import Factors
    from nbprof.analysis.replay.what_if import Prediction
    from nbprof.views.report.profile.predictions import prediction_in_words

    if not isinstance(kernels, Mapping):
        raise OptionError(
            f"kernels must map parts of names to factors, as {{'gemm': 0.5}} does, not {kernels!r}"
        )
    factors = [("dataloader", dataloader), ("host", host), ("gpu", gpu), *kernels.items()]
    for name, factor in factors:
        if not (isinstance(factor, Real) and 0 <= float(factor) < math.inf):
            raise OptionError(f"the factor for {name} must be a number, 0 or more, not {factor!r}")
    # A short name leaves out the middle of the kernel's own.
    whole_names = {
        each.short_name: each.name for each in analysis.kernels if each.short_name not in each.name
    }
    kernels = {whole_names.get(part, part): factor for part, factor in kernels.items()}
    for part in kernels:
        if not (
            isinstance(part, str) and any(part.lower() in k.name.lower() for k in analysis.kernels)
        ):
            raise OptionError(f"no kernel has {part!r} in its name; .kernels lists them")
    prediction = Prediction(analysis.accounted, Factors(dataloader, host, gpu, kernels))
    return WhatIf(prediction, prediction_in_words(analysis, "With that change", prediction))
