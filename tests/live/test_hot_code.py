"""Plain Python that runs often is left unwatched, and what tracing adds is reported."""

import pytest

from tests.support.kernel import lines_of

HELPERS = """
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)
def add_up(count):
    total = 0
    for i in range(count):
        total += i
    return total
def count_to(count):
    for i in range(count):
        total = i
"""
TINY_OPERATOR_IN_A_FUNCTION = """
%%gpuprofile
def f():
    return x.t()
for i in range(8000):
    f()
"""


@pytest.fixture
def _every_run_looks_quick(kernel):
    """As if the machine's speed had been read in a very slow spell."""
    kernel.run("speed_ns, nbprof.clock.speed_ns = nbprof.clock.speed_ns, lambda repeats=9: 1000")
    yield
    kernel.run("nbprof.clock.speed_ns = speed_ns")


def places_of(kernel, name):
    events = f"nbprof.last().events.set_index('name').loc[[{name!r}], ['file', 'line']]"
    return kernel.value(f"{events}.drop_duplicates().values.tolist()")


def test_each_hot_loop_keeps_its_own_time_and_its_hits_are_lower_bounds(kernel):
    kernel.run(
        """
        from itertools import chain, islice
        readings_ns = []
        def timed(items):
            "Read the thread's CPU time before and after the items, from C."
            def reading():
                return map(readings_ns.append, islice(iter(time.thread_time_ns, 0), 1))
            return chain(reading(), items, reading())
        """
    )
    reply = kernel.run(
        """
        %%gpuprofile --limit 20
        for i in timed(range(300_000)):
            a = i
        for i in range(100):
            b = i
        for i in timed(range(300_000)):
            c = i
        x.cosh();
        """
    )
    lines = lines_of(kernel.profile(), reply.cell)
    assert [n for n in lines if lines[n]["hits_are_lower_bound"]] == [2, 3, 6, 7]
    assert 1000 < lines[3]["hits"] < 90_000
    assert lines[5]["hits"] == 100
    assert lines[8]["hits"] == 1
    readings_ns = kernel.value("readings_ns")
    for first, start_ns, end_ns in zip((2, 6), readings_ns[::2], readings_ns[1::2], strict=True):
        # A busy machine adds to the lines' wall time, and not to the CPU time.
        assert lines[first]["cpu_ns"] + lines[first + 1]["cpu_ns"] > 0.9 * (end_ns - start_ns)
    assert places_of(kernel, "aten::cosh") == [[reply.cell, 8]]
    assert "≥" in reply.text


@pytest.mark.parametrize(
    "hot",
    [
        "fib(24)",
        "sum(i for i in range(150_000))",
        "sum(add_up(50) for _ in range(2000))",
        "sum(count_to(50) or 0 for _ in range(2000))",
    ],
)
@pytest.mark.usefixtures("_every_run_looks_quick")
def test_work_after_hot_code_stays_on_the_calling_line(kernel, hot):
    kernel.run(HELPERS)
    reply = kernel.run(f"%%gpuprofile\ny = x.add({hot} % 2)\nadd_up(3)\nx.cosh();")
    assert places_of(kernel, "aten::add") == [[reply.cell, 2]]
    assert places_of(kernel, "aten::cosh") == [[reply.cell, 4]]
    assert kernel.value("int(nbprof.last().lines.hits.sum())") < 58_000


def test_a_rare_branch_of_a_hot_loop_keeps_its_work(kernel):
    reply = kernel.run(
        """
        %%gpuprofile
        for i in range(100_000):
            if i % 25_000 == 24_999:
                nn.Identity()(x.cosh())
        """
    )
    assert places_of(kernel, "aten::cosh") == [[reply.cell, 4]]
    assert lines_of(kernel.profile(), reply.cell)[4]["hits"] == 4
    assert kernel.value("nbprof.last().modules['count'].tolist()") == [4]


def test_a_loop_of_tiny_operators_is_never_muted(kernel):
    reply = kernel.run("%%gpuprofile\nfor i in range(8000):\n    a = i\n    x.t()")
    assert [line["hits"] for line in lines_of(kernel.profile(), reply.cell).values()][1:] == [
        8000
    ] * 2
    assert places_of(kernel, "aten::t") == [[reply.cell, 4]]


def test_a_function_with_a_tiny_operator_is_never_muted(kernel):
    reply = kernel.run(TINY_OPERATOR_IN_A_FUNCTION)
    assert places_of(kernel, "aten::t") == [[reply.cell, 3]]


@pytest.mark.usefixtures("_every_run_looks_quick")
def test_a_tiny_operator_that_looks_quick_is_not_muted_either(kernel):
    reply = kernel.run(TINY_OPERATOR_IN_A_FUNCTION)
    assert places_of(kernel, "aten::t") == [[reply.cell, 3]]


def test_hot_code_that_cannot_be_muted_does_not_use_up_the_limit(kernel):
    helpers = kernel.run(HELPERS)
    kernel.run(
        """
        def record():  # Only the main thread's code can be muted.
            with nbprof.profile(limit=15, quiet=True):
                add_up(50_000)
        worker = threading.Thread(target=record); worker.start(); worker.join()
        """
    )
    profile = kernel.profile()
    assert not profile["truncated"]  # Kept one by one, the runs would need 20 MB.
    assert lines_of(profile, helpers.cell)[6]["hits"] == 50_000


def test_a_cell_that_waits_does_not_make_each_line_of_a_thread_check_the_limit(kernel):
    kernel.run(
        f"{HELPERS}from unittest import mock\nfrom nbprof.capture.backends.budget import Budget"
    )
    kernel.run(
        """
        with mock.patch.object(Budget, "is_spent", return_value=False) as check:
            start = time.monotonic()
            with nbprof.profile(threads=True, quiet=True):
                worker = threading.Thread(target=add_up, args=[2000]); worker.start(); worker.join()
            periods = (time.monotonic() - start) / 0.02
        """
    )
    # In each period the thread checks once, and the watchdog on its own thread and on the main one.
    assert kernel.value("check.call_count") < 10 + 3 * kernel.value("periods")


def test_muted_code_is_watched_again_in_the_next_recording(kernel):
    helpers = kernel.run(HELPERS)
    kernel.run("%%gpuprofile\nfib(24), add_up(100_000)")
    kernel.run("%%gpuprofile\nfib(5), add_up(7)")
    lines = lines_of(kernel.profile(), helpers.cell)
    assert lines[2]["hits"] == 15
    assert lines[6]["hits"] == 7


def test_overhead_is_measured_against_the_steps_after_the_trace(kernel):
    reply = kernel.run(
        """
        %%gpuprofile --steps 6
        for _ in range(20):
            if torch.autograd._profiler_enabled():
                time.sleep(0.1)  # A cost of tracing that no estimate could know of.
            nbprof.step()
        """
    )
    overhead = kernel.profile()["overhead"]
    assert overhead["method"] == "measured"
    assert overhead["added_ns"] > 6 * 0.05e9
    assert "(measured" in " ".join(reply.text.split())
