"""Trying switches on a cell: the result of `%%gputry`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nbprof.api.display import Displayable
from nbprof.api.progress import progress_bar
from nbprof.model.plain import plain

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from nbprof.experiments.trying.options import TryOptions
    from nbprof.experiments.trying.table import TrialRow, TrialTable
    from nbprof.views.report.blocks import Report

_PATIENCE_SECONDS = 1


class Trials(Displayable):
    """What `%%gputry` measured. Display or print it for the report."""

    def __init__(self, table: TrialTable) -> None:
        self._table = table

    @property
    def variants(self) -> list[TrialRow]:
        """A row for each variant. The first is the cell as written."""
        return list(self._table.rows)

    @property
    def best(self) -> str | None:
        """The name of the fastest variant, if any is clearly faster than the cell as written."""
        return self._table.best

    @property
    def interrupted(self) -> bool:
        """Whether an interrupt cut the trials short."""
        return self._table.was_interrupted

    def to_dict(self) -> dict[str, Any]:
        """Return all the figures as plain data that `json.dumps` accepts."""
        return {
            "variants": plain(self.variants),
            "best": self.best,
            "seed_change": self._table.seed_change,
            "state_escaped": self._table.has_escaped,
            "skipped": list(self._table.skipped),
            "interrupted": self.interrupted,
            "notes": list(self._table.warnings),
        }

    def plot(self) -> Figure:
        """Draw a plotly figure of the speed-ups."""
        from nbprof.experiments.trying.chart import trial_chart
        from nbprof.views.plots.style import drawn

        return drawn(lambda: trial_chart(self._table))

    def _make_report(self) -> Report:
        from nbprof.experiments.trying.report import trial_report

        return trial_report(self._table)

    def __repr__(self) -> str:
        return f"<nbprof.Trials: {self._report.headline}>"


def try_cell(shell: Any, text: str, options: TryOptions) -> Trials:
    from nbprof.experiments.trying.cell import Cell
    from nbprof.experiments.trying.procedure import Procedure
    from nbprof.experiments.trying.table import TrialTable

    procedure = Procedure(shell, Cell(shell, text), options)
    with progress_bar("Trying", _PATIENCE_SECONDS) as progress:
        procedure.run(progress)
    return Trials(TrialTable.of(procedure))
