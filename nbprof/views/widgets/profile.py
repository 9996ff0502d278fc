"""The report and its timeline as an ipywidget."""

from __future__ import annotations

from numbers import Real
from typing import Any

import traitlets

from nbprof.analysis.recording import Analysis
from nbprof.errors import OptionError
from nbprof.views.render.assets import script
from nbprof.views.render.html import render_html
from nbprof.views.render.interactive import fitted_content
from nbprof.views.report.blocks import Report
from nbprof.views.timeline.build import build_timeline
from nbprof.views.widgets.detail import DetailWidget
from nbprof.views.widgets.fallback import FallbackWidget


class ProfileWidget(DetailWidget, FallbackWidget):
    """Shows the report. `selection` is the dragged (start_ns, end_ns), or the whole recording.

    Observe it to follow the user, or set it to select a range and bring that into view.
    """

    _esm = script("widget")
    _content = traitlets.Unicode().tag(sync=True)
    # Not Any, which would let None through without validating it.
    selection: traitlets.TraitType[Any, Any] = traitlets.TraitType().tag(sync=True)

    def __init__(self, analysis: Analysis, report: Report) -> None:
        timeline = build_timeline(analysis)
        content, is_whole = fitted_content(timeline, report)
        self._wall_ns, self._headline = timeline.wall_ns, report.headline
        super().__init__(
            None if is_whole else timeline,
            fallback_html=render_html(report),
            _content=content,
            selection=(0, self._wall_ns),
            layout={"width": "100%", "min_width": "0"},
        )

    def __repr__(self) -> str:
        return f"<nbprof widget: {self._headline}>"

    @traitlets.validate("selection")
    def _within_the_recording(self, proposal: Any) -> tuple[int, int]:
        match proposal.value:
            case None:
                return 0, self._wall_ns
            case [Real() as start, Real() as end] if start <= end:
                return self._clamped(float(start)), self._clamped(float(end))
        raise OptionError(f"selection must be (start_ns, end_ns) or None, not {proposal.value!r}")

    def _clamped(self, time_ns: float) -> int:
        return round(min(max(time_ns, 0), self._wall_ns))
