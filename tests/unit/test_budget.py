"""The estimate of a trace's size, on a fake clock and a fake heap."""

from types import SimpleNamespace

import pytest

from nbprof import clock
from nbprof.capture.backends import growth
from nbprof.capture.backends.pytorch import budget
from nbprof.options import Options

MB = 10**6


@pytest.fixture
def needed_mb(monkeypatch):
    """Each check gives what has been added since the one before: `ms`, `heap`, `operators`..."""
    now = SimpleNamespace(ms=0, heap=1000 * MB, operators=0, entries=0, calls=0, others_ms=0)
    monkeypatch.setattr(clock, "now_ns", lambda: now.ms * MB)
    monkeypatch.setattr(growth, "_glibc_gauge", lambda: lambda: now.heap)
    monkeypatch.setattr(budget.OtherThreadsTime, "read_ns", lambda _: now.others_ms * MB)

    def run(checks, on_gpu=False, has_counter=True, **options):
        vars(now).update(entries=0, others_ms=0)
        count = (lambda: now.operators) if has_counter else None
        estimate = budget.KinetoBudget(Options(**options), on_gpu, count, lambda: 0)
        for check in [{"ms": 0}, *checks]:
            for name, added in {"ms": 20, **check}.items():
                vars(now)[name] += added
            needed = estimate.profiler_bytes(now.entries, now.calls)
        return needed / MB

    return run


@pytest.mark.parametrize(
    ("options", "mb"), [({}, 150), ({"memory": True}, 220), ({"shapes": True}, 290)]
)
def test_each_option_has_its_price_for_an_operator(needed_mb, options, mb):
    assert needed_mb([{"operators": 1000}] * 100, **options) == mb


def test_the_limit_covers_the_logs_of_lines_too():
    estimate = budget.KinetoBudget(Options(limit=10), False, lambda: 0, lambda: 0)
    assert not estimate.is_spent(49_999, 0)
    assert estimate.is_spent(50_000, 0)


@pytest.mark.parametrize("options", [{}, {"on_gpu": True}, {"shapes": True}, {"stack": True}])
def test_a_model_that_is_loaded_on_the_host_costs_next_to_nothing(needed_mb, options):
    assert needed_mb([{"heap": 30 * MB, "entries": 3, "calls": 10}] * 100, **options) < 10


@pytest.mark.parametrize("pace", [1, 20])
def test_long_tensor_lists_count_three_times_their_growth(needed_mb, pace):
    checks = [{"heap": pace * MB, "entries": pace * 10}] * (100 // pace)
    assert needed_mb(checks, shapes=True) == 300


def test_stacks_count_the_calls_that_the_hook_sees(needed_mb):
    assert needed_mb([{"calls": 1000}] * 100, stack=True) == 170


def test_stacks_count_a_loop_that_calls_only_c(needed_mb):
    assert needed_mb([{"heap": 27 * 100_000, "calls": 1}] * 5, stack=True) == 5 * 170


def test_small_tensors_are_not_taken_for_stacks(needed_mb):
    assert needed_mb([{"heap": MB, "operators": 512, "entries": 5}] * 100, stack=True) < 80


def test_buffers_count_only_as_far_as_something_could_have_launched(needed_mb):
    def checks(**each):
        return [each | {"heap": (tick % 5 == 0) * 4 * 2**20} for tick in range(50)]

    assert needed_mb(checks(others_ms=20), on_gpu=True) == 10 * 16_000 * 1500 / MB
    assert needed_mb(checks(), on_gpu=True) == 0


def test_with_no_counter_steady_growth_is_events_even_after_memory_was_freed(needed_mb):
    checks = [{"heap": -900 * MB}, *[{"heap": MB, "entries": 5000}] * 100]
    assert needed_mb(checks, has_counter=False) == 750


def test_with_no_counter_tensors_that_come_and_go_leave_only_what_stayed(needed_mb):
    rises = [{"ms": 100, "entries": 5, "heap": 30 * MB}] * 10
    step = [*rises, {"ms": 500, "entries": 1, "heap": -300 * MB + 200_000}]
    assert needed_mb(step * 50, has_counter=False) == 75


def test_with_no_counter_one_large_tensor_counts_for_no_more_than_its_size(needed_mb):
    assert needed_mb([{"ms": 3000, "entries": 1, "heap": 300 * MB}], has_counter=False) == 300


@pytest.mark.parametrize(("wall_ms", "cpu_ms"), [(1, 1), (50, 1), (1, 15)])
def test_the_heap_is_read_for_a_hundredth_of_the_time(monkeypatch, wall_ms, cpu_ms):
    now = SimpleNamespace(wall_ms=0, cpu_ms=0)
    monkeypatch.setattr(clock, "now_ns", lambda: now.wall_ms * MB)
    monkeypatch.setattr(growth, "time", SimpleNamespace(thread_time_ns=lambda: now.cpu_ms * MB))
    heap = growth.Heap()
    heap.read = lambda: vars(now).update(wall_ms=wall_ms, cpu_ms=cpu_ms) or MB
    assert heap.read_if_due() == MB
    now.wall_ms = 99
    assert heap.read_if_due() is None
    now.wall_ms = 100
    assert heap.read_if_due() == MB


def buffers_in(sizes_mib):
    """Count the buffers in a heap that has these sizes, 20 ms apart, and then stays as it is."""
    buffers = growth.BufferCount(0, 0)
    for tick, size in enumerate([*sizes_mib, *sizes_mib[-1:] * 5], start=1):
        buffers.add_reading(tick * 20 * MB, int(size * 2**20))
    return buffers.count


def test_buffers_are_counted_among_tensors_that_come_and_go():
    assert buffers_in([4 * (tick // 5) + 10 * (tick % 2) for tick in range(101)]) == 20


def test_tensors_are_not_taken_for_buffers():
    assert buffers_in([*[4] * 10, *[0] * 10] * 20) == 0
    assert buffers_in([400]) == 0
    assert buffers_in([tick / 2 for tick in range(100)]) == 0


def test_freeing_a_large_tensor_forgets_no_buffer():
    assert buffers_in([*[4] * 5, *[8] * 5, -400]) == 2
