"""Profiling options: one definition for the magics, their help, the API and the command line."""

from __future__ import annotations

import argparse
import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, NoReturn

from nbprof.errors import OptionError

DEFAULT_LIMIT_MB = 1000
WATCHED_ONLY = "--watch-only was given"
"""Why nothing was traced."""
FRAMEWORKS = {"torch": "pytorch", "jax": "jax", "tensorflow": "tensorflow"}
"""For each value of --framework, the folder of its back end in `capture/backends`."""
_ABOUT_TRACING = ("memory", "shapes", "stack", "threads", "include", "skip", "steps", "force")


def _switch(help: str) -> Any:
    return field(default=False, metadata={"action": "store_true", "help": help})


def _number(default: float | None, kind: type, metavar: str, help: str) -> Any:
    return field(default=default, metadata={"type": kind, "metavar": metavar, "help": help})


@dataclass(frozen=True, kw_only=True)
class Options:
    memory: bool = _switch("record each allocation, to show which lines made the peak")
    shapes: bool = _switch("record the shapes and types of each operator's inputs")
    stack: bool = _switch("record every Python call, in libraries too (slow and large)")
    threads: bool = _switch("record the operators and lines of all threads")
    no_lines: bool = _switch("do not record source lines")
    include: Sequence[str] = field(
        default=(),
        metadata={
            "action": "append",
            "metavar": "PACKAGE",
            "help": "treat this installed package as your own code; may be repeated",
        },
    )
    skip: int = _number(0, int, "N", "start tracing after N steps")
    steps: int | None = _number(None, int, "N", "stop tracing after N traced steps")
    stop: bool = _switch("end the code once the traced steps are done; needs --steps")
    watch_only: bool = _switch("follow steps and memory, and never start a tracer")
    limit: float = _number(
        DEFAULT_LIMIT_MB,
        float,
        "MB",
        f"stop tracing before it needs about this much memory (default {DEFAULT_LIMIT_MB}; "
        "inf for no limit)",
    )
    save: str | os.PathLike[str] | None = field(
        default=None,
        metadata={"metavar": "PATH", "help": "save the profile by suffix, or by rank in a folder/"},
    )
    against: Any = field(
        default=None,
        metadata={
            "metavar": "VAR",
            "help": "compare with the Profile in VAR (on the command line, a file)",
        },
    )
    widget: bool = _switch("show the report as an ipywidget")
    quiet: bool = _switch("do not show the report; a comparison is still shown")
    framework: str = field(
        default="auto",
        metadata={
            "metavar": f"{{auto,{','.join(FRAMEWORKS)}}}",
            "help": "the framework to trace (default auto)",
        },
    )
    force: bool = _switch("start at once, importing the framework and initialising CUDA if need be")

    def __post_init__(self) -> None:
        if not isinstance(self.include, list | tuple):
            raise OptionError(f"include must be a list of packages' names, not {self.include!r}")
        object.__setattr__(self, "include", tuple(self.include))
        for package in self.include:
            package_paths(package)
        if self.memory and self.threads:
            raise OptionError(
                "--memory cannot be combined with --threads: PyTorch records no allocations "
                "while it traces all threads"
            )
        if self.framework not in ("auto", *FRAMEWORKS):
            known = ", ".join(FRAMEWORKS)
            raise OptionError(f"framework must be one of auto, {known}; not {self.framework!r}")
        if not isinstance(self.skip, int) or self.skip < 0:
            raise OptionError(f"skip must be a whole number, 0 or more, not {self.skip!r}")
        if self.steps is not None and (not isinstance(self.steps, int) or self.steps < 1):
            raise OptionError(f"steps must be a whole number, 1 or more, not {self.steps!r}")
        if not isinstance(self.limit, int | float) or not self.limit > 0:
            raise OptionError(f"limit must be a positive number of megabytes, not {self.limit!r}")
        if self.stop and not self.steps:
            raise OptionError("--stop needs --steps, to say when")
        if self.watch_only and (given := [n for n in _ABOUT_TRACING if getattr(self, n)]):
            raise OptionError(f"--watch-only traces nothing, so {_flag(given[0])} would do nothing")

    def flags_with_overhead(self) -> tuple[str, ...]:
        """The flags that are set and that change how much tracing slows the code."""
        names = ("memory", "shapes", "stack", "threads", "no_lines", "include")
        return tuple(_flag(name) for name in names if getattr(self, name))

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Options:
        known = [option.name for option in dataclasses.fields(cls)]
        for name in keywords:
            if name not in known:
                raise OptionError(f"unknown option {name!r}; the options are {', '.join(known)}")
        return cls(**keywords)

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> Options:
        return cls(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(cls)})


def package_paths(name: object) -> list[str]:
    """Find what the names of a package's files begin with, without importing it."""
    if not (isinstance(name, str) and all(map(str.isidentifier, name.split(".")))):
        raise OptionError(f"--include takes a package's name as it is imported, not {name!r}")
    top, *inner = name.split(".")
    if top in (*FRAMEWORKS, "nbprof", "IPython"):
        raise OptionError(f"{top} cannot be included; --stack shows the time in its functions")
    spec = find_spec(top)
    paths: list[str] = []
    for folder in spec.submodule_search_locations or () if spec else ():
        path = os.path.join(folder, *inner)
        paths += filter(os.path.exists, [os.path.join(path, ""), f"{path}.py"])
    if spec and spec.has_location and spec.origin and not (inner or paths):
        paths.append(spec.origin)
    if not paths:
        raise OptionError(f"cannot include {name}: no such package is installed")
    return paths


class Parser(argparse.ArgumentParser):
    """An argument parser that raises instead of exiting."""

    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a later option shares its prefix.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise OptionError(message)


def add_options(parser: argparse.ArgumentParser) -> None:
    for option in dataclasses.fields(Options):
        default = [] if option.default == () else option.default
        parser.add_argument(_flag(option.name), default=default, **option.metadata)


def takes_value(flag: str) -> bool:
    return any(
        _flag(f.name) == flag and "metavar" in f.metadata for f in dataclasses.fields(Options)
    )


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
