"""The estimate of a trace's events from the growth of the process."""

from nbprof.capture.backends import growth

MB = 10**6


def estimate(monkeypatch, checks):
    """Each check is (milliseconds, lines, growth in bytes) since the one before."""
    now = {"ns": 0, "lines": 0, "bytes": 1000 * MB}
    monkeypatch.setattr(growth.clock, "now_ns", lambda: now["ns"])
    monkeypatch.setattr(growth, "_memory_gauge", lambda: (lambda: now["bytes"], False))
    events = growth.EventsByGrowth(most_per_boundary=1000)
    for milliseconds, lines, grown in checks:
        now.update(ns=now["ns"] + milliseconds * MB, lines=now["lines"] + lines)
        now["bytes"] += grown
        count = events.estimate(now["lines"])
    return count


def test_steady_growth_is_events_even_after_memory_was_freed(monkeypatch):
    assert estimate(monkeypatch, [(1, 1, -900 * MB), *[(20, 5000, MB)] * 100]) == 100 * 5000


def test_tensors_that_come_and_go_leave_only_what_stayed(monkeypatch):
    step = [*[(100, 5, 30 * MB)] * 10, (500, 1, -300 * MB + 200_000)]
    assert estimate(monkeypatch, step * 50) == 50 * 1000


def test_one_large_tensor_counts_for_no_more_than_its_size(monkeypatch):
    assert estimate(monkeypatch, [(3000, 1, 300 * MB)]) * growth.EVENT_BYTES == 300 * MB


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
