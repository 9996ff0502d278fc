"""Another seed, which shows how far results move by chance. It is no option, and is not timed."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from nbprof.experiments.trying.switches.base import Switch


class Reseed(Switch):
    def before_update(self, optimizer: Any) -> None:
        """Lightning puts the generators back after its sanity check."""
        self.before_the_steps()

    def before_the_steps(self) -> None:
        """This comes after any seed that the cell sets. The snapshot undoes it."""
        seed = random.getrandbits(31)
        random.seed(seed)
        np.random.seed(seed)
        for generator in (self.torch.default_generator, *self.torch.cuda.default_generators):
            generator.manual_seed(seed)
