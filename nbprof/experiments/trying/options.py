"""The options of `%%gputry`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nbprof.errors import OptionError
from nbprof.options import Parser

DEFAULT_ROUNDS = 5
_FLAGS = {
    "amp": "run the model under autocast",
    "tf32": "allow TF32 in float32 matrix products",
    "fused": "use the optimizer's fused update",
    "compile": "compile the model",
    "no-grad": "record no graphs, in inference",
}
_LISTS = {
    "workers": (0, "give the DataLoader each of these numbers of workers"),
    "batch": (1, "give the DataLoader each of these batch sizes"),
}
"""For each switch that takes values, the least of them, and its help."""


class Setting(NamedTuple):
    """A switch, with one of its values."""

    switch: str
    value: int | None = None

    def __str__(self) -> str:
        return self.switch if self.value is None else f"{self.switch} {self.value}"


@dataclass(frozen=True)
class TryOptions:
    settings: Sequence[Setting] = ()
    steps: int | None = None
    rounds: int = DEFAULT_ROUNDS

    def __post_init__(self) -> None:
        if self.steps is not None and self.steps < 1:
            raise OptionError(f"--steps must be 1 or more, not {self.steps}")
        if self.rounds < 1:
            raise OptionError(f"--rounds must be 1 or more, not {self.rounds}")

    @classmethod
    def from_arguments(cls, given: argparse.Namespace) -> TryOptions:
        settings = [Setting(name) for name in _FLAGS if getattr(given, name.replace("-", "_"))]
        for name, (least, _) in _LISTS.items():
            for text in getattr(given, name):
                settings += [Setting(name, each) for each in _numbers(name, text, least)]
        return cls(tuple(dict.fromkeys(settings)), given.steps, given.rounds)


def add_options(parser: argparse.ArgumentParser) -> None:
    for name, help in _FLAGS.items():
        parser.add_argument(f"--{name}", action="store_true", help=help)
    for name, (_, help) in _LISTS.items():
        parser.add_argument(f"--{name}", metavar="N,...", action="append", default=[], help=help)
    parser.add_argument(
        "--steps", metavar="N", type=int, help="time N steps of each run (default a second's worth)"
    )
    parser.add_argument(
        "--rounds",
        metavar="N",
        type=int,
        default=DEFAULT_ROUNDS,
        help=f"run each variant N times (default {DEFAULT_ROUNDS})",
    )


def settings_in(line: str) -> Sequence[Setting]:
    """Read options such as a finding's `try_with`."""
    add_options(parser := Parser(add_help=False))
    return TryOptions.from_arguments(parser.parse_args(line.split())).settings


def _numbers(name: str, text: str, least: int) -> list[int]:
    words = [each.strip() for each in text.split(",")]
    if not all(each.isdecimal() and int(each) >= least for each in words):
        raise OptionError(f"--{name} takes whole numbers from {least} up, as in 2,4, not {text}")
    return list(map(int, words))
