"""`%gputimeit` and `%%gputimeit`."""

from __future__ import annotations

import argparse
import re
from collections.abc import Mapping, Sequence
from typing import Any

from IPython.core.magic import (
    Magics,
    line_cell_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
)
from IPython.display import display

from nbprof.errors import OptionError, fault_warned
from nbprof.experiments.timing.options import DEFAULT_SECONDS, TimingOptions
from nbprof.notebook import arguments

_TIMEIT_FLAG = re.compile(r"\s*(-[nr]) ?\d+\b")


def _parser(takes_variable: bool) -> argparse.ArgumentParser:
    parser = arguments.new_parser(takes_variable)
    parser.add_argument(
        "--over",
        metavar="NAME=V1,V2,...",
        action="append",
        default=[],
        help="time the code with each of these values for the name; may be repeated",
    )
    parser.add_argument(
        "--seconds",
        metavar="S",
        type=float,
        help=f"time each candidate for about this long (default {DEFAULT_SECONDS})",
    )
    parser.add_argument(
        "--warm-cache", action="store_true", help="do not empty the GPU's cache between calls"
    )
    parser.add_argument("--quiet", action="store_true", help="do not show the report")
    return parser


@magics_class
class TimingMagics(Magics):
    shell: Any

    @line_cell_magic
    @no_var_expand
    @needs_local_scope
    @arguments.with_help(_parser(takes_variable=False))
    def gputimeit(
        self, line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None
    ) -> None:
        """%gputimeit [options] STATEMENT, or %%gputimeit [VAR] [options]

        Time the code as %%timeit would, but rightly on a GPU, and store the Timings in VAR.
        A line that is only "# vs" starts another candidate.
        """
        from nbprof.api.timings import time_candidates
        from nbprof.experiments.timing.candidates import from_cell

        __tracebackhide__ = True
        variables = self.shell.user_ns if local_ns is None else local_ns
        with arguments.usage_errors():
            flags, code = (line, cell) if cell else arguments.split_statement(line, _takes_value)
            if flag := _TIMEIT_FLAG.match(line):
                raise OptionError(f"there is no option {flag[1]}; --seconds sets how long to time")
            given = _parser(takes_variable=bool(cell)).parse_args(arguments.quoted_words(flags))
            over = _sweeps(given.over, {**self.shell.user_global_ns, **variables})
            options = TimingOptions(over, given.seconds, given.warm_cache)
            candidates = from_cell(self.shell, code, 2 if cell else 1, variables, options)
            timings = time_candidates(candidates, options)
        if cell and given.variable:
            self.shell.user_ns[given.variable] = timings
        if not given.quiet:
            display(timings)
            if over:
                with fault_warned("show the chart"):
                    display(timings.plot())
        if timings.interrupted:
            raise KeyboardInterrupt  # Stops Run All.

    def close(self) -> None:
        """Do nothing: nothing outlasts a call."""


def _takes_value(flag: str) -> bool:
    return flag in ("--over", "--seconds")


def _sweeps(texts: Sequence[str], variables: Mapping[str, Any]) -> dict[str, Sequence[Any]]:
    """Evaluate each NAME=V1,V2 among the user's variables, so a value can be `torch.half`."""
    over = {}
    for text in texts:
        is_quoted = text[:1] in "'\"" and text[-1:] == text[:1]
        name, _, values = (text[1:-1] if is_quoted else text).partition("=")
        if not values.strip():
            raise OptionError(f"--over takes a name and its values, as in n=128,512, not {text}")
        if name in over:
            raise OptionError(f"--over has {name} twice")
        try:
            listed = eval(f"[{values}]", dict(variables))
        except Exception as error:
            reason = error.msg if isinstance(error, SyntaxError) else error
            raise OptionError(f"cannot read the values of --over {text}: {reason}") from None
        is_one_list = len(listed) == 1 and isinstance(listed[0], list | range)
        over[name] = listed[0] if is_one_list else listed
    return over
