"""The report as HTML that needs no script, style sheet or network.

JupyterLab strips <style> and <svg> from untrusted output. Inline styles, tables, <details> and
data URIs survive, so the templates use only those. Text takes the page's colour and fills are
mid-tones, which suits light and dark themes alike.
"""

from __future__ import annotations

import base64
from itertools import groupby

from nbprof.views.render.templating import template
from nbprof.views.report.palette import colour
from nbprof.views.report.profile.build import Report
from nbprof.views.report.profile.overview import Strip

_STRIP_HEIGHT = 20


def render_html(report: Report) -> str:
    return template("report.html").render(report=report, strip_image=_strip_image)


def _strip_image(strip: Strip, traced: tuple[bool, ...]) -> str:
    """Draw the strip as an area chart in a data URI, hatched where nothing was traced."""
    heights = (max(level > 0, round(level * _STRIP_HEIGHT)) for level in strip.levels)
    outline = "".join(f"V{_STRIP_HEIGHT - h}h{len(list(run))}" for h, run in groupby(heights))
    hatching = "".join(
        f"M{x} {_STRIP_HEIGHT}l1 -{_STRIP_HEIGHT}" for x, seen in enumerate(traced) if not seen
    )
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {len(traced)} {_STRIP_HEIGHT}" '
        'preserveAspectRatio="none">'
        '<rect width="100%" height="100%" fill="#808080" opacity=".12"/>'
        f'<path d="{hatching}" stroke="#808080" stroke-width=".25"/>'
        f'<path d="M0 {_STRIP_HEIGHT}{outline}V{_STRIP_HEIGHT}z" fill="{colour(strip.on_gpu)}"/>'
        "</svg>"
    )
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
