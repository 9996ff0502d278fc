"""The hooks' bytecode is patched only on a Python that they have been tested on."""

import nbprof
from nbprof.capture.lines import interrupts


def test_a_newer_python_is_refused_and_the_code_still_runs(monkeypatch, capsys):
    monkeypatch.setattr(interrupts, "_NEWEST_PYTHON", (3, 10))
    with nbprof.profile(quiet=True):
        print("ran")
    printed = capsys.readouterr()
    assert printed.out == "ran\n"
    assert "records only up to Python 3.10" in printed.err


def test_no_bytecode_is_patched_on_a_newer_python(monkeypatch):
    def callback():
        pass

    code = callback.__code__
    with monkeypatch.context() as patch:
        patch.setattr(interrupts, "_NEWEST_PYTHON", (3, 10))
        assert interrupts.starts_uninterrupted(callback).__code__ is code
    assert interrupts.starts_uninterrupted(callback).__code__.co_code != code.co_code
