"""A patched callback takes an interrupt inside its `try`, and not on entry."""

import _thread
import signal

import pytest

from nbprof.capture.lines import interrupts


@pytest.fixture(autouse=True)
def _ordinary_handler():
    """A test run that was started in the background ignores SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def where_it_lands(prepare):
    @prepare
    def callback(_):
        try:
            for _ in range(2):
                pass
        except KeyboardInterrupt:
            return "inside"

    # Chained in C, so that nothing checks for signals between the two calls.
    calls = map(callback, map(_thread.interrupt_main, [signal.SIGINT]))
    try:
        return next(calls)
    except KeyboardInterrupt:
        return "on entry"


def test_a_patched_callback_can_catch_an_interrupt_that_was_already_pending():
    assert where_it_lands(lambda callback: callback) == "on entry"
    assert where_it_lands(interrupts.starts_uninterrupted) == "inside"


def test_no_bytecode_is_patched_on_a_newer_python(monkeypatch):
    monkeypatch.setattr(interrupts, "_NEWEST_PYTHON", (3, 10))
    assert where_it_lands(interrupts.starts_uninterrupted) == "on entry"
