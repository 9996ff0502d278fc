"""The `nbprof` command."""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import os
import runpy
import sys
import textwrap
import threading
from collections.abc import Callable, Sequence
from typing import TextIO

import nbprof
from nbprof.api.files import check_destination
from nbprof.api.profiler import Profiler
from nbprof.capture.stopping import Stopped
from nbprof.errors import Error, OptionError, warn
from nbprof.options import Options, Parser, add_options

_BAD_INPUT = 2
_INTERRUPTED = 130
_NEVER_RAISE = ("replace", "ignore", "backslashreplace", "namereplace", "xmlcharrefreplace")


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = _parser().parse_args(argv)
        command: Callable[[argparse.Namespace], int] = arguments.command
        if command is _run:  # The streams are the script's, to use and to replace.
            return command(arguments)
        _accept_any_character(sys.stdout)
        status = command(arguments)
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


def _accept_any_character(stream: TextIO) -> None:
    """Reports draw bars, which most encodings lack."""
    if isinstance(stream, io.TextIOWrapper) and stream.errors not in _NEVER_RAISE:
        with contextlib.suppress(OSError, ValueError):  # A script may have closed it.
            stream.reconfigure(errors="replace")


def _parser() -> Parser:
    parser = Parser(prog="nbprof", description="Profile GPU code, and read saved traces.")
    parser.add_argument("--version", action="version", version=f"nbprof {nbprof.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    summary = commands.add_parser("summary", help="print the report of a saved trace")
    summary.add_argument("file", metavar="FILE")
    summary.add_argument("--json", action="store_true", help="print all the figures as JSON")
    summary.set_defaults(command=_summary)

    convert = commands.add_parser("convert", help="save a trace in another format")
    convert.add_argument("file", metavar="FILE")
    convert.add_argument("out", metavar="OUT", help="its suffix picks the format")
    convert.set_defaults(command=_convert)

    run = commands.add_parser("run", help="run a Python script and print its report")
    add_options(run)
    run.add_argument("script", metavar="SCRIPT")
    script_arguments = run.add_argument("arguments", metavar="ARGS", nargs=argparse.REMAINDER)
    script_arguments.required = False
    run.set_defaults(command=_run)

    compare = commands.add_parser("compare", help="compare two saved traces")
    compare.add_argument("before", metavar="A")
    compare.add_argument("after", metavar="B")
    compare.add_argument("--json", action="store_true", help="print all the figures as JSON")
    compare.add_argument(
        "--fail-if-slower",
        metavar="PCT",
        type=_percentage,
        help=(
            "exit with 1 if even the interval's low end is more than PCT percent slower, and with "
            "2 if the runs cannot be judged"
        ),
    )
    compare.add_argument(
        "--noise",
        metavar="PCT",
        type=_percentage,
        help="how much two runs of the same code may differ on this machine",
    )
    compare.set_defaults(command=_compare)

    state = commands.add_parser("state", help="show the driver and the devices")
    state.add_argument("--json", action="store_true", help="print everything as JSON")
    state.set_defaults(command=_state)

    doctor = commands.add_parser("doctor", help="check whether GPU tracing works here")
    doctor.set_defaults(command=_doctor)
    return parser


def _summary(arguments: argparse.Namespace) -> int:
    return _print(nbprof.load(arguments.file), arguments.json)


def _compare(arguments: argparse.Namespace) -> int:
    comparison = nbprof.compare(
        nbprof.load(arguments.before), nbprof.load(arguments.after), arguments.noise
    )
    _print(comparison, arguments.json)
    if arguments.fail_if_slower is None:
        return 0
    if comparison.interval is None:
        raise OptionError(f"cannot judge: {comparison.to_dict()['cannot_judge']}")
    return int(comparison.interval[0] > 1 + arguments.fail_if_slower / 100)


def _percentage(text: str) -> float:
    with contextlib.suppress(ValueError):
        if (value := float(text.removesuffix("%"))) >= 0:
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a percentage of 0 or more")


def _state(arguments: argparse.Namespace) -> int:
    return _print(nbprof.state(), arguments.json)


def _print(result: nbprof.Profile | nbprof.State | nbprof.Comparison, as_json: bool) -> int:
    print(json.dumps(result.to_dict(), indent=1) if as_json else result)
    return 0


def _doctor(_arguments: argparse.Namespace) -> int:
    from nbprof.doctor.checks import Examination

    examination, has_failed = Examination(), False
    for check in examination:
        has_failed |= check.level == "FAIL"
        print(f"{check.level:5}{check.finding}", flush=True)
        if check.advice:
            print(textwrap.indent(textwrap.fill(check.advice, 95), " " * 5))
    print(f"\n{examination.verdict}")
    return int(has_failed)


def _convert(arguments: argparse.Namespace) -> int:
    destination = check_destination(arguments.out)
    profile = nbprof.load(arguments.file)
    if destination.exists() and destination.samefile(os.path.expanduser(arguments.file)):
        raise OptionError(f"cannot convert {arguments.file} onto itself")
    profile.save(destination)
    return 0


def _run(arguments: argparse.Namespace) -> int:
    script = arguments.script
    if not os.path.isfile(script):
        raise OptionError(f"cannot run {script}: there is no such file")
    arguments.against = arguments.against and nbprof.load(arguments.against)
    terminal = sys.stdout
    profiler = Profiler(Options.from_arguments(arguments), terminal)
    sys.argv = [script, *arguments.arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    failure: BaseException | None = None
    profiler.start(caller=None)
    try:
        runpy.run_path(script, run_name="__main__")
    except Stopped:
        pass
    except Exception as error:
        failure = error
        # Printed here, so that it starts at the script and is never taken for an error of ours.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    except BaseException as error:
        failure = error
        raise
    finally:
        has_threads = sum(not thread.daemon for thread in threading.enumerate()) > 1
        try:
            if has_threads and not isinstance(failure, KeyboardInterrupt):
                _wait_for_threads()
        finally:
            _accept_any_character(terminal)
            profiler.finish(failure, at_last_line=not has_threads)
    return 0


def _wait_for_threads() -> None:
    """Wait as Python does at exit. A plain `join` would never end for a pool's idle thread."""
    threading._shutdown()  # type: ignore[attr-defined]
