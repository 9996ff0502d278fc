"""The report with its timeline: the static HTML, and a script that brings it to life.

It is plain `text/html`, not a widget, so it needs no kernel, extension or saved widget state.
Where scripts may not run, the static report is what remains.
"""

from __future__ import annotations

import base64
import zlib
from collections.abc import Callable

from nbprof.analysis.recording import Analysis
from nbprof.errors import Faults
from nbprof.shell import is_in_vs_code
from nbprof.views.render.assets import script
from nbprof.views.render.html import render_html
from nbprof.views.report.blocks import Report
from nbprof.views.timeline.build import build_timeline
from nbprof.views.timeline.codec import encode_within
from nbprof.views.timeline.parts import Timeline

MOST_OUTPUT_BYTES = 500_000
_LEAST_DATA_BYTES = 50_000


def render_output(analysis: Analysis, report: Report, may_link: bool = False) -> str:
    """Render a notebook output. With `may_link`, open a kernel link if some detail is cut."""

    def draw(timeline: Timeline) -> str:
        content, is_whole = fitted_content(timeline, report)
        # VS Code would ask the user where to get the widget's script, with no widget in sight.
        if is_whole or not may_link or is_in_vs_code():
            return with_script(content)
        from nbprof.views.widgets.link import open_link  # Importing ipywidgets takes a while.

        return with_script(content, open_link(timeline))

    return with_timeline(analysis, report, draw)


def with_timeline(analysis: Analysis, report: Report, draw: Callable[[Timeline], str]) -> str:
    """Return what `draw` makes of the timeline. With none, or a fault, return the static report."""
    faults = Faults()
    with faults.contained("draw the timeline"):
        if (timeline := build_timeline(analysis)).lanes:
            return draw(timeline)
    return render_html(report.with_warnings(faults.warnings))


def fitted_content(timeline: Timeline, report: Report) -> tuple[str, bool]:
    """Render the report with as much of the timeline as fits, and say whether that is all."""
    static = render_html(report)
    if _room_for_data(static) < _LEAST_DATA_BYTES:
        static = render_html(report.abridged())
    data, is_whole = encode_within(timeline, max(_room_for_data(static), _LEAST_DATA_BYTES))
    return with_data(static, data), is_whole


def _room_for_data(static: str) -> int:
    """Count the bytes that are left, before base64."""
    return (
        (MOST_OUTPUT_BYTES - len(static.encode(errors="replace")) - len(script("output"))) * 3 // 4
    )


def with_data(static: str, data: bytes) -> str:
    # The data goes in an attribute, which sanitisers drop. They would print a tag's content.
    return f'{static}<div hidden data-nbprof-data="{base64.b64encode(data).decode()}"></div>'


def with_script(content: str, link_id: str = "") -> str:
    code = script("output")
    # A page keeps the first definition of a tag, and may hold outputs of several versions.
    tag = f"nbprof-output-{zlib.crc32(code.encode()):08x}"
    return (
        f'<{tag} data-link="{link_id}" style="display:block">{content}</{tag}>'
        f'<script type="module">{code}nbprof.define("{tag}")</script>'
    )
