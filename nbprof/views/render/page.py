"""A profile as one web page, at full detail, that needs no other file and no network."""

from __future__ import annotations

import html

from nbprof.analysis.recording import Analysis
from nbprof.units import duration
from nbprof.views.render.html import render_html
from nbprof.views.render.interactive import with_data, with_script
from nbprof.views.report.build import build_report
from nbprof.views.timeline.build import build_timeline
from nbprof.views.timeline.codec import encode

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<style>
body { margin: 16px 24px; font-family: system-ui, sans-serif; --nbprof-lanes-height: 60vh }
</style>
"""


def render_page(analysis: Analysis) -> str:
    timeline, report = build_timeline(analysis), build_report(analysis)
    static = render_html(report)
    body = with_script(with_data(static, encode(timeline))) if timeline.lanes else static
    # A tab shows only the start, and two runs of one program can differ only in their figures.
    words = [duration(timeline.wall_ns)] if timeline.lanes else []
    title = " · ".join([*words, report.headline.replace("`", ""), "nbprof"])
    return f"{_HEAD}<title>{html.escape(title)}</title>\n<body>\n{body}"
