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
from nbprof.shell import current_shell
from nbprof.views.render.assets import script
from nbprof.views.render.html import render_html
from nbprof.views.report.profile.build import Report
from nbprof.views.timeline.build import build_timeline
from nbprof.views.timeline.codec import encode_within
from nbprof.views.timeline.parts import Timeline

MOST_OUTPUT_BYTES = 500_000
_LEAST_DATA_BYTES = 50_000


def render_output(analysis: Analysis, report: Report) -> str:
    """Render a notebook output. Detail that does not fit comes over a kernel link, if possible."""
    return with_timeline(analysis, report, lambda timeline: _fitted_output(timeline, report))


def with_timeline(analysis: Analysis, report: Report, draw: Callable[[Timeline], str]) -> str:
    """Return what `draw` makes of the timeline. With none, or a fault, return the static report."""
    faults = Faults()
    with faults.contained("draw the timeline"):
        if (timeline := build_timeline(analysis)).lanes:
            return draw(timeline)
    return render_html(report.with_warnings(faults.warnings))


def _fitted_output(timeline: Timeline, report: Report) -> str:
    content, is_whole = fitted_content(timeline, report)
    if is_whole or not _can_link():
        return with_script(content)
    from nbprof.views.widgets.link import open_link  # Importing ipywidgets takes a while.

    return with_script(content, open_link(timeline))


def _can_link() -> bool:
    """Whether a kernel link can work: it needs a kernel, and a page shared with the output.

    Colab gives each output a frame of its own. A link there would deliver nothing, and making one
    would turn on Colab's custom widget manager.
    """
    shell = current_shell()
    is_colab = any(base.__module__.startswith("google.colab") for base in type(shell).__mro__)
    return hasattr(shell, "kernel") and not is_colab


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
