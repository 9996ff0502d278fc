"""The HTML templates, which escape everything that they are given."""

from __future__ import annotations

from functools import cache

import jinja2

# From Okabe and Ito's palette, which stays distinct with colour blindness.
GPU_COLOUR = "#3d9bd9"
HOST_COLOUR = "#e69f00"


def colour(on_gpu: bool) -> str:
    return GPU_COLOUR if on_gpu else HOST_COLOUR


def template(name: str) -> jinja2.Template:
    return _environment().get_template(name)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nbprof.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["colour"] = colour
    return environment
