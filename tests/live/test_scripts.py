"""The API and `nbprof run`, with no IPython."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest


@pytest.fixture
def python(tmp_path):
    def run(source, *arguments):
        (tmp_path / "script.py").write_text(textwrap.dedent(source).lstrip("\n"))
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)

    return run


def test_block_and_decorator(python):
    done = python(
        """
        import asyncio, json, os, pickle, sys
        import nbprof, torch
        environment = dict(os.environ)
        with nbprof.profile() as block:
            torch.ones(2) @ torch.ones(2)

        @nbprof.profile(quiet=True)
        async def double(value):
            return 2 * value

        assert asyncio.run(double(4)) == 8 and "IPython" not in sys.modules
        assert os.environ == environment
        copy = pickle.loads(pickle.dumps(block))
        print(json.dumps([copy.to_dict(), nbprof.last().to_dict()]))
        """,
        "script.py",
    )
    block, decorated = json.loads(done.stdout)
    assert [(line["file"], line["line"]) for line in block["lines"]] == [
        ("script.py", 4),
        ("script.py", 5),
    ]
    assert "    return 2 * value" in [line["source"] for line in decorated["lines"]]
    assert done.stderr.startswith("The code ran on the CPU")
    assert done.stderr.count("The code ran on the CPU") == 1


def test_exiting_with_a_trace_running(python):
    done = python("import nbprof, torch\nnbprof.profile().__enter__()\ntorch.ones(1)", "script.py")
    assert (done.returncode, done.stderr) == (0, "")


def test_run_passes_arguments_and_the_exit_status(python, tmp_path):
    (tmp_path / "helper.py").write_text("import torch\ndef work():\n    torch.ones(2).sin()\n")
    source = "import sys, helper\nhelper.work()\nprint(__name__, sys.argv)\nsys.exit(3)"
    done = python(source, "-m", "nbprof", "run", "--shapes", "script.py", "--quiet", "a b")
    assert done.returncode == 3
    assert done.stdout.startswith("__main__ ['script.py', '--quiet', 'a b']\n")
    assert "helper.py" in done.stdout
    assert "aten::sin float[2]" in done.stdout


def test_run_reports_and_then_fails_as_the_script_did(python):
    done = python("value = 1\nraise KeyError('mine')", "-m", "nbprof", "run", "script.py")
    assert done.returncode == 1
    assert done.stderr.splitlines()[1] == '  File "script.py", line 2, in <module>'
    assert "value = 1" in done.stdout


def test_run_waits_for_the_scripts_threads_as_python_does(python, tmp_path):
    source = """
        import threading, torch
        from concurrent.futures import ThreadPoolExecutor
        def work():
            threading.main_thread().join()
            torch.ones(2).sin()
        threading.Thread(target=work).start()
        idle = ThreadPoolExecutor(1)
        idle.submit(int)
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        """
    done = python(source, "-m", "nbprof", "run", "--threads", "--save", "out.html", "script.py")
    assert (done.returncode, done.stderr) == (0, "")
    assert "aten::sin" in done.stdout
    assert (tmp_path / "out.html").exists()


def test_run_leaves_the_streams_and_print_to_the_script(python, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii:surrogateescape")
    source = """
        import builtins, sys
        print(sys.stdout.errors)
        builtins.print = sys.stdout = None
        raise KeyError("mine")
        """
    done = python(source, "-m", "nbprof", "run", "script.py")
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1] == "KeyError: 'mine'"
    assert done.stdout.startswith("surrogateescape\n")
    assert "print(sys.stdout.errors)" in done.stdout


@pytest.mark.parametrize("encoding", ["ascii", "cp1252:surrogateescape", "latin-1:surrogatepass"])
def test_a_summary_is_printed_in_any_encoding(encoding):
    trace = Path(__file__).parents[1] / "data/h200/compiled-with-graphs.json.gz"
    done = subprocess.run(
        [sys.executable, "-m", "nbprof", "summary", trace],
        env={**os.environ, "PYTHONIOENCODING": encoding},
        capture_output=True,
    )
    assert done.returncode == 0
    assert done.stderr == b""
    assert b"GPU busy" in done.stdout
