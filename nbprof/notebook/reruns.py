"""Saying, when a profiled cell is run again, whether it clearly got faster or slower."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nbprof.analysis.comparison.run_figures import RunFigures
    from nbprof.api import Profile

_MOST_CELLS = 32


class Reruns:
    """Keeps a few figures from each cell's last run, and never the profile."""

    def __init__(self) -> None:
        self._last_runs: dict[str, RunFigures] = {}

    def forget(self, cell: Any) -> None:
        """Note a run that has no figures, so that an earlier one does not pass for the last."""
        self._last_runs.pop(_key(cell), None)

    def remark(self, cell: Any, profile: Profile) -> str | None:
        """Keep this run's figures, and give the verdict against the last if that is clear."""
        from nbprof.analysis.comparison.difference import compare_runs
        from nbprof.analysis.comparison.run_figures import RunFigures
        from nbprof.views.report.verdict import verdict_sentence

        key, run = _key(cell), RunFigures.of(profile._analysis)
        last_run = self._last_runs.pop(key, None)
        self._last_runs[key] = run
        if len(self._last_runs) > _MOST_CELLS:
            del self._last_runs[next(iter(self._last_runs))]
        if last_run is None:
            return None
        difference = compare_runs(last_run, run)
        if difference.deciding.verdict == "unclear" or difference.notes:
            return None
        return verdict_sentence(difference, against="this cell's last run")


def _key(cell: Any) -> str:
    """`cell` is IPython's ExecutionInfo. If it has no id, its text identifies it."""
    key: str = getattr(cell, "cell_id", None) or cell.raw_cell
    return key
