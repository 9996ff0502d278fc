"""The scripts that `make assets` builds from labextension/src."""

from functools import cache
from importlib.resources import files


@cache
def script(name: str) -> str:
    return (files("nbprof.views.render") / "static" / f"{name}.js").read_text(encoding="utf-8")
