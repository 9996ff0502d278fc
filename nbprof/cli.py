"""The `nbprof` command."""

from __future__ import annotations

import argparse
import io
import json
import os
import runpy
import sys
import traceback
from collections.abc import Sequence

import nbprof
from nbprof.api.recording import Recording
from nbprof.errors import Error, OptionError, warn
from nbprof.options import Options, Parser, add_options

_BAD_INPUT = 2
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="replace")  # Reports draw bars, and terminals may be ASCII.
    try:
        arguments = _parser().parse_args(argv)
        status: int = arguments.command(arguments)
        sys.stdout.flush()
    except Error as error:
        warn(" ".join(str(error).splitlines()))
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # As under `| head`. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status


def _parser() -> Parser:
    parser = Parser(prog="nbprof", description="Profile GPU code, and read saved traces.")
    parser.add_argument("--version", action="version", version=f"nbprof {nbprof.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    summary = commands.add_parser("summary", help="print the report of a saved trace")
    summary.add_argument("file", metavar="FILE")
    summary.add_argument("--json", action="store_true", help="print all the figures as JSON")
    summary.set_defaults(command=_summary)

    run = commands.add_parser("run", help="run a Python script and print its report")
    add_options(run)
    run.add_argument("script", metavar="SCRIPT")
    script_arguments = run.add_argument("arguments", metavar="ARGS", nargs=argparse.REMAINDER)
    script_arguments.required = False
    run.set_defaults(command=_run)
    return parser


def _summary(arguments: argparse.Namespace) -> int:
    profile = nbprof.load(arguments.file)
    print(json.dumps(profile.to_dict(), indent=1) if arguments.json else profile)
    return 0


def _run(arguments: argparse.Namespace) -> int:
    script = arguments.script
    if not os.path.isfile(script):
        raise OptionError(f"cannot run {script}: there is no such file")
    recording = Recording(Options.from_arguments(arguments), terminal=sys.stdout)
    sys.argv = [script, *arguments.arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    recording.start(caller=None)
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception as error:
        # Printed here, so that it starts at the script and is never taken for an error of ours.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    finally:
        recording.finish(at_last_line=True)
    return 0
