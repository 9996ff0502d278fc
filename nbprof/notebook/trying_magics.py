"""`%%gputry`."""

from __future__ import annotations

import argparse
from typing import Any

from IPython.core.magic import Magics, cell_magic, magics_class, no_var_expand
from IPython.display import display

from nbprof.errors import fault_warned
from nbprof.experiments.trying.options import TryOptions, add_options
from nbprof.notebook import arguments


def _parser(takes_variable: bool) -> argparse.ArgumentParser:
    add_options(parser := arguments.new_parser(takes_variable))
    parser.add_argument("--quiet", action="store_true", help="do not show the report")
    return parser


@magics_class
class TryingMagics(Magics):
    shell: Any

    @cell_magic
    @no_var_expand
    @arguments.with_help(_parser(takes_variable=False))
    def gputry(self, line: str, cell: str) -> None:
        """%%gputry [VAR] [options]

        Run the cell's first steps with each switch, undo every run, and store the Trials in VAR.
        With no switch, try those that the findings suggest.
        """
        from nbprof.api.trials import try_cell

        __tracebackhide__ = True
        with arguments.usage_errors():
            given = _parser(takes_variable=True).parse_args(arguments.quoted_words(line))
            trials = try_cell(self.shell, cell, TryOptions.from_arguments(given))
        if given.variable:
            self.shell.user_ns[given.variable] = trials
        if not given.quiet:
            display(trials)
            if any(each.verdict for each in trials.variants):
                with fault_warned("show the chart"):
                    display(trials.plot())
        if trials.interrupted:
            raise KeyboardInterrupt  # Stops Run All.

    def close(self) -> None:
        """Do nothing: nothing outlasts a call."""
