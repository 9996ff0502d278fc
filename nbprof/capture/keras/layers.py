"""Finding the Keras layer in the scopes of each operation that TensorFlow or JAX traced."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from nbprof.capture.keras import private
from nbprof.model.facts import Layer
from nbprof.source.variables import global_variables

if TYPE_CHECKING:
    from nbprof.model.trace import Trace

_NUMBER = re.compile(r"_\d+$")


def with_layers(trace: Trace, models: Iterable[Any]) -> Trace:
    """Replace the scopes by the paths of layers, if any has one. `models` are those that ran."""
    held = filter(private.is_layer, global_variables().values())
    ordered = [*held, *(models := list(models))]
    ran = set(map(id, models)) if trace.provenance.framework == "JAX" else set()
    roots = {each.name: each for each in ordered}
    # On JAX, or with no `call`, the model that is trained opens no scope of its own.
    owners = {inner.name: each for each in ordered for inner in private.inner_layers(each)}
    layers: dict[tuple[str, ...], Layer] = {}

    @cache
    def path_in(scopes: tuple[str, ...]) -> tuple[str, ...]:
        path: tuple[str, ...] = ()
        children, is_numbered = roots, False
        first = scopes[0] if scopes else ""
        inner = _name_of(first, owners, is_numbered=False)
        if inner and (id(owners[inner]) in ran or not _name_of(first, roots, is_numbered=False)):
            scopes, is_numbered = (owners[inner].name, *scopes), inner != first
        for scope in scopes:
            if name := _name_of(scope, children, is_numbered):
                is_numbered |= not path and name != scope
                path += (name,)
                layers[path] = Layer(path, type(children[name]).__name__)
                children = {each.name: each for each in private.inner_layers(children[name])}
        return path

    details = [replace(each, scopes=path_in(each.scopes or ()) or None) for each in trace.details]
    if not layers:
        return trace
    return replace(
        trace, details=tuple(details), facts=replace(trace.facts, layers=(*layers.values(),))
    )


def _name_of(scope: str, layers: Mapping[str, Any], is_numbered: bool) -> str | None:
    """Some releases open each scope twice, and TensorFlow numbers the second: "dense_1"."""
    names = scope, _NUMBER.sub("", scope)
    return next((each for each in names[:: -1 if is_numbered else 1] if each in layers), None)
