"""Which code initialised the driver, and which created each context."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from nbprof.errors import fault_warned
from nbprof.gpu import driver
from nbprof.model.origin import Origin


@dataclass
class History:
    """Records which code initialised CUDA and made each context, if after the first `look`."""

    running_code: Callable[[], Origin] | None = None
    """Returns the code that is running. The notebook sets it, since it knows the current cell."""
    is_initialised: bool = False
    initialised_by: Origin | None = None
    initialised_in: int | None = None
    """The id of that process. Any other process inherited this history through a fork."""
    mask_when_initialised: str | None = None
    contexts: dict[int, Origin | None] = field(default_factory=dict)
    devices_seen_working: set[int] = field(default_factory=set)
    _has_looked: bool = False

    def look(
        self,
        contained: Callable[[str], AbstractContextManager[None]] = fault_warned,
        refine: Callable[[Origin], Origin] = lambda origin: origin,
    ) -> None:
        """Check the driver for changes. `refine` can narrow a change's origin to a line.

        `contained` deals with a fault, which by default is printed.
        """
        had_looked, self._has_looked = self._has_looked, True
        # This runs inside the user's code, which must not fail for it.
        with contained("check which code set up CUDA"):
            self._update(refine if had_looked else None)

    def _update(self, refine: Callable[[Origin], Origin] | None) -> None:
        cuda = driver.loaded_driver()
        if cuda is None or cuda.device_count() is None:
            return
        active = cuda.devices_with_context()
        if self.is_initialised and active == list(self.contexts):
            return
        running = self.running_code() if self.running_code else Origin(None, "")
        origin = refine(running) if refine else None
        if not self.is_initialised:
            self.is_initialised, self.initialised_by = True, origin
            self.initialised_in = os.getpid()
            self.mask_when_initialised = os.environ.get("CUDA_VISIBLE_DEVICES")
        self.contexts = {device: self.contexts.get(device, origin) for device in active}


HISTORY = History()
