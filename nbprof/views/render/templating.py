"""The HTML templates, which escape everything that they are given."""

from __future__ import annotations

import re
from functools import cache

import jinja2
from markupsafe import Markup, escape

from nbprof.paths import without_home
from nbprof.views.palette import CAUSE_COLOURS, colour
from nbprof.views.report.table import IDLE_COLUMN

_CODE = re.compile("`([^`]+)`")


def template(name: str) -> jinja2.Template:
    return _environment().get_template(name)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nbprof.views"),
        autoescape=True,
        finalize=lambda value: without_home(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        colour=colour,
        CAUSE_COLOURS=CAUSE_COLOURS,
        IDLE_COLUMN=IDLE_COLUMN,
    )
    environment.filters["prose"] = _prose
    return environment


def _prose(text: str) -> Markup:
    """Escape a sentence, and set what it has between backticks as code."""
    return Markup(
        _CODE.sub(r'<code style="font-style:normal">\1</code>', escape(without_home(text)))
    )
