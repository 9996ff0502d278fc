"""Reading a pickle of plain data: dicts, lists, tuples, text and numbers.

This does not use `pickle`, even with globals refused. A few bytes can make that module allocate
gigabytes for its memo, or crash in hashing a deep tuple.
"""

from __future__ import annotations

import gc
import pickle
import struct
from collections.abc import Callable
from typing import Any

from nbprof.errors import FormatError
from nbprof.formats.io import limits
from nbprof.formats.io.input_file import Progress

_NUMBERS = {
    ord(pickle.BININT1): struct.Struct("<B"),
    ord(pickle.BININT2): struct.Struct("<H"),
    ord(pickle.BININT): struct.Struct("<i"),
    ord(pickle.BINFLOAT): struct.Struct(">d"),
}
_BYTE, _WORD = struct.Struct("<B"), struct.Struct("<I")
_GETS = {ord(pickle.BINGET): _BYTE, ord(pickle.LONG_BINGET): _WORD}
_PUTS = {ord(pickle.BINPUT): _BYTE, ord(pickle.LONG_BINPUT): _WORD}
_TEXTS = {ord(pickle.SHORT_BINUNICODE): _BYTE, ord(pickle.BINUNICODE): _WORD}
_CONSTANTS = {ord(pickle.NONE): None, ord(pickle.NEWTRUE): True, ord(pickle.NEWFALSE): False}
_EMPTIES: dict[int, Callable[[], Any]] = {
    ord(pickle.EMPTY_DICT): dict,
    ord(pickle.EMPTY_LIST): list,
    ord(pickle.EMPTY_TUPLE): tuple,
}
_SKIPPED = {ord(pickle.PROTO): 1, ord(pickle.FRAME): 8}
_MARK, _MEMOIZE, _LONG, _STOP = pickle.MARK + pickle.MEMOIZE + pickle.LONG1 + pickle.STOP
_COLLECTING: dict[int, tuple[type, int | None]] = {
    ord(pickle.SETITEMS): (dict, None),
    ord(pickle.SETITEM): (dict, 2),
    ord(pickle.APPENDS): (list, None),
    ord(pickle.APPEND): (list, 1),
    ord(pickle.TUPLE): (tuple, None),
    ord(pickle.TUPLE1): (tuple, 1),
    ord(pickle.TUPLE2): (tuple, 2),
    ord(pickle.TUPLE3): (tuple, 3),
}
"""The container, and how many values go into it. None stands for all since the last mark."""
_RUNS_CODE = (
    *(pickle.GLOBAL + pickle.STACK_GLOBAL + pickle.INST + pickle.OBJ + pickle.NEWOBJ),
    *(pickle.NEWOBJ_EX + pickle.REDUCE + pickle.BUILD + pickle.PERSID + pickle.BINPERSID),
    *(pickle.EXT1 + pickle.EXT2 + pickle.EXT4),
)
_CONTAINERS = {dict, list, tuple}
_OPCODES_A_CHECK = 1 << 16


def load_plain_data(data: bytes, progress: Progress) -> Any:
    was_collecting = gc.isenabled()
    gc.disable()  # It would rescan the millions of new containers again and again.
    try:
        value = _run(data, progress)
        _check_depth(value)
    except (IndexError, KeyError, struct.error):
        raise FormatError("its pickle is damaged or cut off") from None
    finally:
        if was_collecting:
            gc.enable()
    return value


def _run(data: bytes, progress: Progress) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}
    position = 0
    for _ in range(limits.MOST_PICKLE_OPCODES // _OPCODES_A_CHECK):
        for _ in range(_OPCODES_A_CHECK):
            opcode, position = data[position], position + 1
            if field := _GETS.get(opcode):
                stack.append(memo[field.unpack_from(data, position)[0]])
                position += field.size
            elif opcode == _MEMOIZE:
                memo[len(memo)] = stack[-1]
            elif field := _NUMBERS.get(opcode):
                stack.append(field.unpack_from(data, position)[0])
                position += field.size
            elif opcode == _MARK:
                marks.append(len(stack))
            elif opcode in _EMPTIES:
                stack.append(_EMPTIES[opcode]())
            elif opcode in _COLLECTING:
                kind, count = _COLLECTING[opcode]
                _collect(stack, kind, marks.pop() if count is None else len(stack) - count)
            elif field := _TEXTS.get(opcode) or (_BYTE if opcode == _LONG else None):
                start = position + field.size
                position = start + field.unpack_from(data, position)[0]
                if opcode == _LONG:
                    stack.append(int.from_bytes(data[start:position], "little", signed=True))
                else:
                    stack.append(data[start:position].decode(errors="replace"))
            elif field := _PUTS.get(opcode):
                memo[field.unpack_from(data, position)[0]] = stack[-1]
                position += field.size
            elif opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            elif opcode in _SKIPPED:
                position += _SKIPPED[opcode]
            elif opcode == _STOP:
                return stack[-1]
            elif opcode in _RUNS_CODE:
                raise FormatError("it is a pickle that refers to code, which nbprof never loads")
            else:
                raise FormatError("its pickle is damaged, or holds more than plain data")
        progress(position, len(data))
    raise FormatError(f"its pickle has over {limits.MOST_PICKLE_OPCODES:,} parts, the limit")


def _collect(stack: list[Any], kind: type, first: int) -> None:
    """Move the values from `first` on into a new tuple, or into the container below them."""
    values = stack[first:]
    if first < (kind is not tuple) or (kind is not tuple and type(stack[first - 1]) is not kind):
        raise IndexError
    del stack[first:]
    if kind is tuple:
        stack.append(tuple(values))
    elif kind is list:
        stack[-1] += values
    elif len(values) % 2 or not all(map(_is_safe_key, values[::2])):
        raise FormatError("its pickle has a dict whose keys are not text or small numbers")
    else:
        stack[-1].update(zip(values[::2], values[1::2], strict=True))


def _is_safe_key(key: object) -> bool:
    """Other keys can be slow to hash, or be chosen to collide."""
    return type(key) is str or (type(key) is int and 0 <= key < 2**32)


def _check_depth(value: object) -> None:
    level = [value]
    for _ in range(limits.DEEPEST_PICKLE + 1):
        containers = {id(each): each for each in level if type(each) in _CONTAINERS}
        if not containers:
            return
        level = gc.get_referents(*containers.values())
    raise FormatError(f"its data is nested over {limits.DEEPEST_PICKLE} deep, which is the limit")
