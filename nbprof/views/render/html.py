"""A report as HTML that needs no script, style sheet or network.

JupyterLab strips <style> and <svg> from untrusted output. Inline styles, tables, <details> and
data URIs survive, so blocks.html uses only those. Text takes the page's colour and fills are
mid-tones, which suits light and dark themes alike.
"""

from __future__ import annotations

import base64
import re
import zlib
from functools import cache
from itertools import groupby

import jinja2
from markupsafe import Markup, escape

from nbprof.views.report.blocks import Report, Strip
from nbprof.views.report.glossary import COLUMNS, TERM, meaning_of_term
from nbprof.views.report.palette import CAUSE_COLOURS
from nbprof.views.report.table import IDLE_COLUMN

_STRIP_HEIGHT = 20
_CODE = re.compile("`([^`]+)`")
_CODE_STYLE = (
    "font-family:Menlo,Consolas,monospace;font-size:0.92em;color:inherit;padding:0 2px;"
    "background-color:rgba(128,128,128,0.16)"
)
_TERM_STYLE = "text-decoration:underline dotted rgba(128,128,128,0.7);cursor:help"


def render_html(report: Report) -> str:
    return _template().render(report=report)


@cache
def _template() -> jinja2.Template:
    """Load the template, which escapes everything that it is given."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nbprof.views", "render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # Folding constants takes longer than it saves.
    )
    environment.globals.update(
        strip_image=_strip_image,
        CAUSE_COLOURS=CAUSE_COLOURS,
        COLUMNS=COLUMNS,
        IDLE_COLUMN=IDLE_COLUMN,
    )
    environment.filters.update(prose=_prose, explained=_explained, packed=_packed)
    return environment.get_template("blocks.html")


def _prose(text: str) -> Markup:
    """Escape a sentence, set what is between backticks as code, and explain each term once."""
    explained: set[str] = set()

    def explain(found: re.Match[str]) -> str:
        if (meaning := meaning_of_term(found)) in explained:
            return found[0]
        explained.add(meaning)
        return _explained(found[0], meaning)

    parts = _CODE.split(text)
    parts[::2] = (TERM.sub(explain, str(escape(words))) for words in parts[::2])
    parts[1::2] = (f'<code style="{_CODE_STYLE}">{escape(code)}</code>' for code in parts[1::2])
    return Markup("".join(parts))


def _explained(text: str, meaning: str | None) -> Markup:
    """Give the text a meaning that shows on hover, and that a screen reader can read out."""
    if not meaning:
        return escape(text)
    return Markup('<abbr title="{0}" aria-description="{0}" style="{1}">{2}</abbr>').format(
        meaning, _TERM_STYLE, text
    )


def _packed(html: Markup) -> str:
    """Compress HTML into an attribute, for a script to unpack if it is needed."""
    return base64.b64encode(zlib.compress(html.encode(errors="replace"))).decode()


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
        f'<path d="M0 {_STRIP_HEIGHT}{outline}V{_STRIP_HEIGHT}z" fill="{strip.colour}"/>'
        "</svg>"
    )
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
