"""The map from a framework's clock to nbprof's, and skew between a GPU's clock and the host's."""

from types import SimpleNamespace

import pytest

from nbprof.capture.lines.clock_map import on_our_clock
from nbprof.capture.lines.clock_marks import MARK_PREFIX, SPANS_PER_MARK
from tests.support.files import notes
from tests.support.traces import Job, document, operator, profile_of, read

OURS_US = range(50_000, 1_000_000, 100_000)


def mapped(theirs, marks_us=range(0, 1_000_001, 100_000), slow_us=0):
    """The times of operators at OURS_US, recorded on the clock `theirs` and mapped back."""
    events = [operator("work", theirs(us), 1) for us in OURS_US]
    readings_ns = {}
    for us in marks_us:
        for span in range(SPANS_PER_MARK):
            name, length = f"{MARK_PREFIX}{len(readings_ns)}", 0.4 + slow_us * (span != 2)
            events.append(operator(name, theirs(us) - 0.2, length))
            readings_ns[name] = us * 1000
    marks = SimpleNamespace(readings_ns=readings_ns, stretches=True) if marks_us else None
    trace = on_our_clock(read(document(events)), marks, 10**9)
    assert len(trace.events) == len(OURS_US)
    return (trace.events.start_ns / 1000).tolist(), trace.notes


@pytest.mark.parametrize(
    "theirs",
    [
        lambda us: 5e6 + us,
        lambda us: 5e6 + 2 * us,
        lambda us: 5e6 + us + max(0, us - 500_000) * 1e-3,
    ],
    ids=["shifted", "stretched", "slewed"],
)
@pytest.mark.parametrize("slow_us", [0, 30])
def test_times_come_back_to_ours(theirs, slow_us):
    assert mapped(theirs, slow_us=slow_us) == (pytest.approx(OURS_US, abs=0.5), ())


@pytest.mark.parametrize("step_us", [3000, 1e6])
def test_a_step_is_undone_and_reported(step_us):
    times_us, (note,) = mapped(lambda us: 5e6 + us + step_us * (us > 420_000))
    assert times_us == pytest.approx(OURS_US, abs=0.5)
    assert "stepped" in note.text


def test_a_clock_that_was_set_back_is_reported():
    _, (note,) = mapped(lambda us: 5e6 + us - 1e6 * (us > 420_000))
    assert "set back" in note.text


def test_with_no_marks_unix_time_is_trusted():
    assert mapped(lambda us: 1e6 + us, marks_us=()) == (list(OURS_US), ())


def launch_bound(job):
    job.run(5)


def waiting(job):
    job.run(900)
    job.call("cudaDeviceSynchronize", job.gpu_free_at - job.now + 3)
    job.python(300)


def downloading(job):
    job.run(900)
    job.queue("Memcpy DtoH (Device -> Pinned)", 2, "cudaMemcpyAsync", cat="gpu_memcpy")
    job.wait()
    job.python(300)


def skewed(step, skew_us, steps=100):
    job = Job()
    for _ in range(steps):
        step(job)
    for event in job.events:
        event["ts"] += 1e4 + (skew_us(event["ts"]) if "stream" in event["args"] else 0)
    return profile_of(*job.events)


@pytest.mark.parametrize("skew_us", [-2000, -200, 200, 2000])
@pytest.mark.parametrize(("step", "steps"), [(launch_bound, 100), (waiting, 5), (downloading, 5)])
def test_constant_skew_is_corrected(step, steps, skew_us):
    true, corrected = skewed(step, lambda _: 0, steps), skewed(step, lambda _: skew_us, steps)
    assert notes(true) == ""
    assert f"{'late' if skew_us > 0 else 'early'} against the host's" in notes(corrected)
    starts_ns = [p.events.query("kind == 'kernel'").start_ns.tolist() for p in (true, corrected)]
    assert starts_ns[1] == pytest.approx(starts_ns[0], abs=6000)
    assert [f.rule for f in corrected.findings] == [f.rule for f in true.findings]


@pytest.mark.parametrize(
    ("step", "skew_us"),
    [
        (waiting, lambda us: us / 100 - 500),
        (launch_bound, lambda us: us / 100),
        (launch_bound, lambda us: -us / 100),
    ],
)
def test_drift_is_reported(step, skew_us):
    assert "drifted" in notes(skewed(step, skew_us, steps=400))


def test_a_long_queue_or_one_damaged_record_is_not_skew():
    def behind_a_queue(job):
        job.gpu_free_at = max(job.gpu_free_at, 50_000)
        job.run(27)

    assert notes(skewed(behind_a_queue, lambda _: 0)) == ""
    assert notes(skewed(launch_bound, lambda us: -900 * (2000 < us < 2027))) == ""
