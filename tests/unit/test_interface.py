"""The command line, the API's errors and the manual's list of options."""

import argparse
import inspect
import json
import re
from pathlib import Path

import pytest

import nbprof
from nbprof.cli import main
from nbprof.notebook.arguments import parse_statement_line
from nbprof.options import Options, add_options
from tests.support.traces import document, kernel, launch


def test_summary(tmp_path, capsys):
    path = tmp_path / "trace.json"
    path.write_bytes(document([launch(1, 0), kernel("gemm", 1, 5, 5)]))
    assert main(["summary", str(path)]) == 0
    assert capsys.readouterr().out.startswith("The GPU was idle for 50% of the time")
    assert main(["summary", str(path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == nbprof.load(path).to_dict()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "COMMAND"),
        (["summary", "absent.json"], "No such file"),
        (["run", "absent.py"], "absent.py"),
        (["run", "--steps", "-1", __file__], "steps must be"),
    ],
)
def test_bad_input_is_one_line_and_status_2(capsys, arguments, cause):
    assert main(arguments) == 2
    output = capsys.readouterr()
    assert output.out == ""
    assert output.err.count("\n") == 1
    assert cause in output.err


@pytest.mark.parametrize(
    "options",
    [
        {"shape": True},
        {"skip": "2"},
        {"limit": 0},
        {"framework": "tf"},
        {"memory": True, "threads": True},
    ],
)
def test_bad_options_raise(options):
    with pytest.raises(nbprof.Error, match=next(iter(options))):
        nbprof.profile(**options)


def test_a_profile_has_no_result_while_it_records():
    with nbprof.profile(quiet=True) as profile, pytest.raises(nbprof.Error, match="finished"):
        profile.to_dict()
    assert profile.to_dict()["wall_ns"] > 0


@pytest.mark.parametrize(
    ("line", "options", "statement"),
    [
        ("f('--shapes')", Options(), "f('--shapes')"),
        ("--skip 2 --limit=5 --stack -x  # y", Options(skip=2, limit=5, stack=True), "-x  # y"),
        ("--quiet -- --x", Options(quiet=True), "--x"),
    ],
)
def test_a_statement_is_left_as_typed(line, options, statement):
    assert parse_statement_line(line) == (options, statement)


def test_the_manual_lists_exactly_the_parsers_options():
    parser = argparse.ArgumentParser(add_help=False)
    add_options(parser)
    manual = (Path(__file__).parents[2] / "docs/reference/magics.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\| `(--[\w-]+)", manual, re.MULTILINE)
    assert listed == re.findall(r"\[(--[\w-]+)", parser.format_usage())


def test_the_signature_of_profile_lists_the_options():
    *named, _ = inspect.signature(nbprof.profile).parameters.values()
    assert {each.name: each.default for each in named} == vars(Options())
