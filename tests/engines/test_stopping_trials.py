"""Stop, at any moment of `%%gputry`, leaves the state whole."""

import random

import pytest

from tests.live.test_undoing import BUSY_CELL, BUSY_SETUP, BUSY_STATE
from tests.support.kernel import Kernel
from tests.support.trials import HELPERS, tried

pytestmark = pytest.mark.engines

STATE = f"[digest({BUSY_STATE}), files(), *patches()]"
PRESS_STOP = """
import signal, threading
from nbprof.experiments.trying.procedure import Procedure
from nbprof.experiments.trying.state.snapshot import Snapshot

def press_stop(after, times):
    "Signal the whole group, as Jupyter does, but only while the trials run."
    original, is_over = Procedure._try_all, threading.Event()
    def press():
        for delay in [after, *[0.002] * (times - 1)]:
            if not is_over.wait(delay):
                os.killpg(0, signal.SIGINT)
    def try_all(self):
        try:
            original(self)
        finally:
            Procedure._try_all = original
            is_over.set(), thread.join(), time.sleep(0.01)
    begun = threading.Event()
    thread = threading.Thread(target=lambda: (begun.wait(), press()))
    thread.start()
    Procedure._try_all = lambda self: (begun.set(), try_all(self))
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("stop"), OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="") as k:
        k.run(f"%load_ext nbprof{HELPERS}{PRESS_STOP}{BUSY_SETUP}{BUSY_CELL}")
        yield k


@pytest.mark.parametrize("seed", range(16))
def test_stop_at_a_random_moment(kernel, seed):
    chance, before = random.Random(seed), kernel.value(STATE)
    kernel.run(f"press_stop({chance.uniform(0, 1.5)}, {chance.randint(1, 4)})")
    options = "--amp --workers 1 --steps 3 --rounds 9999"
    reply, _ = tried(kernel, options, BUSY_CELL, expect_error=True)
    assert reply.error["ename"] == "KeyboardInterrupt"
    assert reply.text.startswith("Stopped after")
    assert kernel.value(STATE) == before


def test_stop_during_the_restore(kernel):
    before = kernel.value(STATE)
    kernel.run("""
        from nbprof.experiments.trying.state import arrays
        write = arrays._write_if_changed
        arrays._write_if_changed = lambda *each: (signal.raise_signal(signal.SIGINT), write(*each))
    """)
    tried(kernel, "--amp", BUSY_CELL, expect_error=True)
    kernel.run("arrays._write_if_changed = write")
    assert kernel.value(STATE) == before


def test_workers_are_timed_past_what_they_made_during_a_slow_first_step(kernel):
    """Each batch of one takes 80 ms, so four workers cannot give more than 50 a second."""
    cell = """
        slow = DataLoader(range(999), collate_fn=lambda _: time.sleep(0.08))
        for number, _ in enumerate(slow):
            time.sleep(0.3 * (number == 0))
    """
    _, variants = tried(kernel, "--workers 4 --steps 10 --rounds 1", cell)
    rates = [each["samples_per_second"] for each in variants.values()]
    assert rates == pytest.approx([12.5, 50], rel=0.2)
