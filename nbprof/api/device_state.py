"""The state of the driver, the contexts and the devices."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nbprof.api.display import Displayable
from nbprof.capture.process_state import current_state
from nbprof.gpu.history import HISTORY
from nbprof.gpu.live import live_reading
from nbprof.model.origin import Origin
from nbprof.model.plain import plain
from nbprof.model.scrubbing import scrubbed
from nbprof.model.state import DeviceState, DriverState, Snapshot

if TYPE_CHECKING:
    from nbprof.views.report.blocks import Report
    from nbprof.views.widgets.devices import DevicesWidget


class State(Displayable):
    """The state of the driver and GPUs at one moment. Display or print it for the report."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = scrubbed(snapshot)

    @property
    def driver(self) -> DriverState:
        return self._snapshot.driver

    @property
    def fork_safe(self) -> bool:
        """Whether a child forked now could still use CUDA."""
        return self._snapshot.fork_safe

    @property
    def initialised_by(self) -> Origin | None:
        return self._snapshot.initialised_by

    @property
    def devices(self) -> tuple[DeviceState, ...]:
        return self._snapshot.devices

    def widget(self) -> DevicesWidget:
        """Make an ipywidget that shows the devices' live readings."""
        from nbprof.views.widgets.devices import DevicesWidget

        return DevicesWidget(live_reading)

    def to_dict(self) -> dict[str, Any]:
        """Return the whole state as plain data that `json.dumps` accepts."""
        state: dict[str, Any] = plain(self._snapshot)
        return state

    def _make_report(self) -> Report:
        from nbprof.views.report.state import state_report

        return state_report(self._snapshot)

    def __repr__(self) -> str:
        return f"<nbprof.State: driver {self.driver}, {len(self.devices)} devices>"


def state() -> State:
    """Read the state of the driver and GPUs, without initialising CUDA or creating a context."""
    HISTORY.look()
    return State(current_state())
