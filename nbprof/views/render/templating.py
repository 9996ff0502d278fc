"""The HTML templates, which escape everything that they are given."""

from __future__ import annotations

from functools import cache

import jinja2

from nbprof.paths import without_home
from nbprof.views.palette import CAUSE_COLOURS, colour
from nbprof.views.report.table import IDLE_COLUMN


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
    return environment
