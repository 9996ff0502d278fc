"""Turning the model into JSON data and back, guided by its type annotations alone.

A file never names a class, so it cannot make nbprof build anything but the model.
"""

from __future__ import annotations

import dataclasses
import typing
from collections.abc import Callable, Mapping
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from nbprof.model.columns import NONE, Columns

Model = TypeVar("Model")

_UNKNOWN_BY_KIND = {"i": NONE, "f": np.nan, "b": False}


class SchemaError(ValueError):
    """The data does not fit the model. The message says where."""


@cache
def field_types(model: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(model)
    return {field.name: hints[field.name] for field in dataclasses.fields(model) if field.init}


def column_kind(annotation: Any) -> str:
    """numpy's letter for the elements of an array type: "i", "f" or "b"."""
    while arguments := get_args(annotation):
        if get_origin(annotation) is np.signedinteger:
            return "i"
        if get_origin(annotation) is np.floating:
            return "f"
        annotation = arguments[-1]
    return str(np.dtype(annotation).kind)


def to_data(value: Any, store: Callable[[NDArray[Any]], Any]) -> Any:
    """Convert to JSON data. `store` saves a column and returns a reference to it."""

    def convert(value: Any) -> Any:
        if isinstance(value, Enum):
            return value.name
        if isinstance(value, np.ndarray):
            return store(value)
        if dataclasses.is_dataclass(value):
            return {f.name: convert(getattr(value, f.name)) for f in dataclasses.fields(value)}
        if isinstance(value, Mapping):
            pairs = [[convert(key), convert(each)] for key, each in value.items()]
            return dict(pairs) if all(type(key) is str for key, _ in pairs) else pairs
        if isinstance(value, tuple | list):
            return [convert(each) for each in value]
        return value.item() if isinstance(value, np.generic) else value

    return convert(value)


def from_data(
    model: type[Model], data: Any, fetch: Callable[[Any], NDArray[Any]] | None = None
) -> Model:
    """Invert `to_data`. Unknown fields are ignored, and absent ones take their defaults."""
    value: Model = _Decoder(fetch).decode(model, data, model.__name__.lower())
    return value


class _Decoder:
    def __init__(self, fetch: Callable[[Any], NDArray[Any]] | None) -> None:
        self._fetch = fetch

    def decode(self, annotation: Any, data: Any, where: str) -> Any:
        if annotation in (str, bool, NoneType) and type(data) is annotation:
            return _printable(data) if annotation is str else data
        if annotation is int and type(data) is int and abs(data) < 2**64:
            return data
        if annotation is float and (type(data) is float or type(data) is int):
            return data if type(data) is float else self.decode(int, data, where)
        if annotation is Any or annotation is object:
            return data
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin in (Union, UnionType):
            return self._union(arguments, data, where)
        if origin is Literal and data in arguments:
            return data
        if origin is tuple and type(data) is list:
            kinds = arguments[:1] * len(data) if arguments[-1] is ... else arguments
            if len(kinds) == len(data):
                return tuple(self.decode(k, d, where) for k, d in zip(kinds, data, strict=True))
        if origin in (Mapping, dict) and type(data) in (dict, list):
            pairs = [list(pair) for pair in data.items()] if type(data) is dict else data
            return dict(self.decode(tuple[arguments], pair, where) for pair in pairs)  # type: ignore[valid-type]
        if origin is None and issubclass(annotation, Enum) and type(data) is str:
            if data in annotation.__members__:
                return annotation[data]
        elif origin is None and dataclasses.is_dataclass(annotation) and type(data) is dict:
            return self._record(annotation, data, where)
        raise SchemaError(f"{where} has a value of the wrong kind")

    def _union(self, members: tuple[Any, ...], data: Any, where: str) -> Any:
        if data is None and NoneType in members:
            return None
        *others, last = (member for member in members if member is not NoneType)
        for member in others:
            try:
                return self.decode(member, data, where)
            except SchemaError:
                continue
        return self.decode(last, data, where)

    def _record(self, model: Any, data: dict[str, Any], where: str) -> Any:
        if issubclass(model, Columns):
            return self._table(model, data, where)
        present = {name: kind for name, kind in field_types(model).items() if name in data}
        fields = {n: self.decode(kind, data[n], f"{where}.{n}") for n, kind in present.items()}
        try:
            return model(**fields)
        except TypeError:
            raise SchemaError(f"{where} lacks a field") from None

    def _table(self, model: Any, data: dict[str, Any], where: str) -> Any:
        assert self._fetch
        kinds = {name: column_kind(kind) for name, kind in field_types(model).items()}
        columns = {name: self._fetch(data[name]) for name in kinds if name in data}
        lengths = {len(column) for column in columns.values()}
        if len(lengths) != 1 or any(columns[name].dtype.kind != kinds[name] for name in columns):
            raise SchemaError(f"the columns of {where} do not match")
        rows = lengths.pop()
        for name in kinds.keys() - columns.keys():  # The file is older than the column.
            columns[name] = np.full(rows, _UNKNOWN_BY_KIND[kinds[name]])
        return model(**columns)


def _printable(text: str) -> str:
    """Replace lone surrogates, which JSON allows but UTF-8 does not."""
    return text if text.isascii() else text.encode(errors="replace").decode()
