"""Putting into words why torch.compile compiled a function again."""

import re
from typing import NamedTuple

_SHAPES = "Pad inputs to a few fixed shapes, or compile with `dynamic=True`."
_VALUES = (
    "Pass a number that changes as a tensor, and keep other changing values out of the function."
)
_ALIKE = "Call the function with tensors of the same type, layout and device each time."
_MODES = "Each mode is compiled once. If there are many, call the function in fewer."
_OBJECTS = "Create the object once, outside the loop, and pass the same one each time."
_TENSOR = r"tensor '(.+?)' "
_GUARDS = (
    (
        _TENSOR + r"size mismatch at index (\d+)\. expected (\d+), actual (\d+)",
        "dimension {1} of {0} changed from {2} to {3}",
        _SHAPES,
    ),
    (_TENSOR + "(?:size|rank) mismatch", "the shape of {0} changed", _SHAPES),
    (_TENSOR + "stride mismatch", "the memory layout of {0} changed", _ALIKE),
    (
        _TENSOR + r"dtype mismatch\. expected (\w+), actual (\w+)",
        "the type of {0} changed from {1} to {2}",
        _ALIKE,
    ),
    (_TENSOR + "requires_grad mismatch", "requires_grad of {0} changed", _ALIKE),
    (
        _TENSOR + "dispatch key set mismatch",
        "the device or the autocast mode of {0} changed",
        _ALIKE,
    ),
    (r"GLOBAL_STATE changed: ([\w ]*\w)", "a global setting changed ({0})", _MODES),
    (
        r"([\w.\[\]']+)\.size\(\)\[(\d+)\]",
        "dimension {1} of {0} left the range that had been compiled",
        _SHAPES,
    ),
    (r"len\((.+?)\) == (\d+)", "the length of {0} was no longer {1}", _SHAPES),
    (r"___check_type_id\((.+?),", "the type of {0} changed", _OBJECTS),
    (r"___check_obj_id\((.+?),", "{0} was a different object", _OBJECTS),
    (r"^([\w.\[\]']+) (?:==|is) (.+?)\s*(?:#|$)", "the value of {0} was no longer {1}", _VALUES),
)


class Explanation(NamedTuple):
    reason: str
    advice: str


def explain_guard(guard: str) -> Explanation | None:
    """Explain the text of a guard that failed, or return None if it is of no known form."""
    text = re.sub(r"\b[LG]\['(\w+)'\]", r"\1", re.sub(r"^\d+/\d+: ", "", guard))
    for pattern, words, advice in _GUARDS:
        if found := re.search(pattern, text):
            return Explanation(words.format(*found.groups()), advice)
    return None


def in_words(reason: str) -> str:
    explanation = explain_guard(reason)
    return explanation.reason if explanation else reason
