"""Reading the words of a mangled C++ symbol. Kineto leaves some kernels' names mangled.

This is no full demangler: telling kernels apart needs only their identifiers, numbers and types.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

_PREFIX = re.compile(r"_ZN?L?")
_LENGTH = re.compile(r"\d{1,4}")
_LITERAL_VALUE = re.compile(r"n?[0-9a-f]+(?=E)")
_TOKEN = re.compile(r"S[a-z]|[ST][0-9A-Z]{0,4}_|[AU][a-z]?\d*_|D(F\d+[_b]|v\d+_|.)|.", re.DOTALL)
"""One letter, or one of the longer codes for a type or for a part that came earlier."""
_OPENERS = frozenset("FIJLNX")
"""Each begins a part that an E ends. L begins a literal, which is a type and then a value."""
_TYPES = {
    "b": "bool",
    "a": "int8",
    "h": "uint8",
    "c": "char",
    "s": "short",
    "t": "ushort",
    "i": "int",
    "j": "uint",
    "l": "long",
    "m": "ulong",
    "f": "float",
    "d": "double",
    "Dh": "half",
    "DF16_": "half",
    "DF16b": "bfloat16",
}


def demangled(symbol: str) -> str:
    """Rewrite a mangled symbol as "scope::name<word, word>". Return any other name as it is."""
    prefix = _PREFIX.match(symbol)
    if prefix is None:
        return symbol
    names, position = [], prefix.end()
    while length := _LENGTH.match(symbol, position):
        position = length.end() + int(length[0])
        names.append(symbol[length.end() : position])
        position += symbol.startswith("L", position)  # It marks a name as static.
    if not names:
        return symbol
    return f"{'::'.join(names)}<{', '.join(_words(symbol, position))}>"


def _words(symbol: str, position: int) -> Iterator[str]:
    opened: list[str] = []
    previous = ""
    while token := _TOKEN.match(symbol, position):
        in_literal = opened[-1:] == ["L"]
        if in_literal and previous != "L" and (value := _LITERAL_VALUE.match(symbol, position)):
            position = value.end()
            yield value[0].removeprefix("n")
        elif length := _LENGTH.match(symbol, position):
            position = length.end() + int(length[0])
            yield symbol[length.end() : position]
        else:
            position = token.end()
            if token[0] in _OPENERS:
                opened.append(token[0])
            elif token[0] == "E":
                del opened[-1:]
            elif token[0] in _TYPES and not in_literal:
                yield _TYPES[token[0]]
        previous = token[0]
