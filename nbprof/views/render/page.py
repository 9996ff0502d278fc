"""A profile as one web page, at full detail, that needs no other file and no network."""

from __future__ import annotations

import html

from nbprof.analysis.recording import Analysis
from nbprof.units import duration
from nbprof.views.render.html import render_html
from nbprof.views.render.interactive import with_data, with_script, with_timeline
from nbprof.views.report.profile.build import profile_report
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
    report = profile_report(analysis)
    body = with_timeline(
        analysis,
        report,
        lambda timeline: with_script(with_data(render_html(report), encode(timeline))),
    )
    # A tab shows only the start, and two runs of one program can differ only in their figures.
    words = [duration(analysis.wall_ns)] if analysis.wall_ns else []
    title = " · ".join([*words, report.headline.replace("`", ""), "nbprof"])
    return f"{_HEAD}<title>{html.escape(title)}</title>\n<body>\n{body}"
