"""An optimised HLO module: its instructions, the stacks that made them, and their schedule.

The numbers are those of the fields in XLA's `hlo.proto` and `xla_data.proto`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from nbprof.formats.xla.protobuf import Message

_CONTROL_FLOW = ("while", "conditional")


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    @property
    def name(self) -> str:
        """Spell its function as a program's name does, less any underscores at the ends."""
        return self.function.rpartition(".")[2].strip("<>_")


class Instruction(NamedTuple):
    name: str
    opcode: str
    path: str
    """As in "jit(step)/transpose(jvp(attention))/dot_general"."""
    frame: int
    called: tuple[int, ...]
    """The ids of its computations."""


class HloModule:
    def __init__(self, message: Message) -> None:
        self._message = message
        self.function, self.id = message.text(1).removeprefix("jit_"), message.number(5)

    @cached_property
    def instructions(self) -> dict[str, Instruction]:
        return {each.name: each for own in self._computations.values() for each in own.values()}

    def body_of(self, instruction: Instruction) -> list[Instruction]:
        """List what a fusion computes, in order."""
        called = instruction.called if instruction.opcode == "fusion" else ()
        return [each for number in called for each in self._computations[number].values()]

    def stack_of(self, instruction: Instruction) -> list[Frame]:
        """From the outermost, which are those of whichever call first traced the function."""
        frames, stack, number = self._frames, [], instruction.frame
        while number:
            frame, parent = frames[number - 1]
            stack.append(frame)
            number = parent if parent < number else 0
        return stack[::-1]

    def schedule(self) -> list[Instruction] | None:
        """List the instructions in the order in which they run. None if that can vary."""
        entries = self._message.message(7).messages(1)
        orders = {each.number(1): list(each.message(2).numbers(1)) for each in entries}

        def of(computation: int) -> Iterator[Instruction]:
            for each in map(
                self._computations[computation].__getitem__, orders.get(computation, ())
            ):
                yield from of(each.called[0]) if each.opcode == "call" else [each]

        order = list(of(self._message.number(6)))
        return None if any(each.opcode in _CONTROL_FLOW for each in order) else order

    @cached_property
    def _computations(self) -> dict[int, dict[int, Instruction]]:
        def read(message: Message) -> Instruction:
            metadata = message.message(7)
            origin = metadata.text(2), metadata.number(15)
            return Instruction(message.text(1), message.text(2), *origin, (*message.numbers(38),))

        return {
            each.number(5): {part.number(35): read(part) for part in each.messages(2)}
            for each in self._message.messages(3)
        }

    @cached_property
    def _frames(self) -> list[tuple[Frame, int]]:
        """Each with its parent. Their numbers count from 1."""
        index = self._message.message(17)
        files, functions = index.texts(1), index.texts(2)
        places = [
            Frame(files[each.number(1) - 1], each.number(3), functions[each.number(2) - 1])
            for each in index.messages(3)
        ]
        return [(places[each.number(1) - 1], each.number(2)) for each in index.messages(4)]
