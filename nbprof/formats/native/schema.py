"""Turning the model into JSON data and back, guided by its type annotations alone.

A file never names a class, so it cannot make nbprof build anything but the model.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, get_args, get_origin

import msgspec
import numpy as np
from numpy.typing import NDArray


class SchemaError(ValueError):
    """The data does not fit the model. The message says where."""


def to_data(value: Any, store: Callable[[NDArray[Any]], int]) -> Any:
    """Convert to JSON data. `store` saves a column and returns its number."""

    def convert(value: Any) -> Any:
        return store(value) if isinstance(value, np.ndarray) else value.item()

    return msgspec.to_builtins(value, str_keys=True, enc_hook=convert)


def parse(text: bytes) -> Any:
    """Parse JSON, less what the model cannot hold: lone surrogates and huge integers."""
    printable = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace")
    return json.loads(printable, parse_int=_integer)


def _integer(digits: str) -> int:
    if abs(number := int(digits)) >= 2**64:
        raise SchemaError("a number is too large")
    return number


def column_kind(annotation: Any) -> str:
    """numpy's letter for the elements of an array type: "i", "f" or "b"."""
    while arguments := get_args(annotation):
        if get_origin(annotation) is np.signedinteger:
            return "i"
        if get_origin(annotation) is np.floating:
            return "f"
        annotation = arguments[-1]
    return str(np.dtype(annotation).kind)
