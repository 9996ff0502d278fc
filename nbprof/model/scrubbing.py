"""Taking home folders out of all the text in a model object, so that no view has to."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from nbprof.model.details import Details
from nbprof.paths import without_home

Model = TypeVar("Model")


def _fit_to_show(text: str) -> str:
    """A file's name can hold bytes that are not UTF-8, which no notebook can be sent."""
    return without_home(text if text.isascii() else text.encode(errors="replace").decode())


def scrubbed(model: Model, scrub: Callable[[str], str] = _fit_to_show) -> Model:
    """Apply `scrub` to each string in the object, at any depth."""

    def visit(value: Any) -> Any:
        if isinstance(value, str):
            return scrub(value)
        if type(value) in (tuple, list):
            return type(value)(map(visit, value))
        if isinstance(value, Mapping):
            return {visit(key): visit(item) for key, item in value.items()}
        if isinstance(value, Details) and not _has_a_slash(value):
            return value
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = (field.name for field in dataclasses.fields(value) if field.init)
            return type(value)(**{name: visit(getattr(value, name)) for name in names})
        return value

    return cast(Model, visit(model))


def _has_a_slash(details: Details) -> bool:
    """A trace can have 100,000 of these, and encoding one is far quicker than visiting it."""
    import msgspec

    text = msgspec.json.encode(details)
    return b"/" in text or b"\\" in text
