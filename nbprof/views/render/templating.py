"""The HTML templates, which escape everything that they are given."""

from __future__ import annotations

import base64
import re
import zlib
from functools import cache

import jinja2
from markupsafe import Markup, escape

from nbprof.views.report.glossary import COLUMNS, TERM, meaning_of_term
from nbprof.views.report.palette import CAUSE_COLOURS, colour
from nbprof.views.report.table import IDLE_COLUMN

_CODE = re.compile("`([^`]+)`")
_CODE_STYLE = (
    "font-family:Menlo,Consolas,monospace;font-size:0.92em;color:inherit;padding:0 2px;"
    "background-color:rgba(128,128,128,0.16)"
)
_TERM_STYLE = "text-decoration:underline dotted rgba(128,128,128,0.7);cursor:help"


def template(name: str) -> jinja2.Template:
    return _environment().get_template(name)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nbprof.views.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        colour=colour,
        CAUSE_COLOURS=CAUSE_COLOURS,
        COLUMNS=COLUMNS,
        IDLE_COLUMN=IDLE_COLUMN,
    )
    environment.filters.update(prose=_prose, explained=_explained, packed=_packed)
    return environment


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
