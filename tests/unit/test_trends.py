"""Trends in made-up runs, and the bounded log that they are read from."""

import random
import tracemalloc
from dataclasses import replace

import pytest

from nbprof import clock
from nbprof.analysis.time.trends import Paces, lasting_change, memory_growth, slowing
from nbprof.capture import run_log
from nbprof.capture.process import scheduler
from nbprof.model.run import Run
from nbprof.steps import Sign
from nbprof.tensors.allocator import AllocatorCounters
from tests.support.traces import Job, changed, profile_from, samples_of, trace_of

MS, MIB = 10**6, 2**20


@pytest.fixture
def watched(monkeypatch):
    """Log a run whose steps take `ms(step)`, of which `waited(step)` is for a core."""

    def log(steps, ms, mib=lambda step: 0, waited=lambda step: 0):
        now = {"ns": 10**9, "waited": 1, "step": 0}
        with monkeypatch.context() as patch:
            patch.setattr(clock, "now_ns", lambda: now["ns"])
            patch.setattr(scheduler, "core_wait_ns", lambda: now["waited"])
            allocator = lambda: {0: AllocatorCounters(int(mib(now["step"]) * MIB))}  # noqa: E731
            patch.setattr(run_log, "read_allocator", allocator)
            run = run_log.RunLog()
            run.set_traced(False)
            for now["step"] in range(steps):
                now["ns"] += int(ms(now["step"]) * MS)
                now["waited"] += int(waited(now["step"]) * MS)
                run.add(Sign.FETCH), run.add(Sign.UPDATE)
        return run.rows()

    return log


def test_the_log_is_exact_in_its_totals_and_bounded(watched):
    tracemalloc.start()
    rows = watched(21_000, lambda step: 1 + step % 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (sum(r.steps for r in rows), sum(r.total_ns for r in rows)) == (21_000, 42_000 * MS)
    assert [r.first_step for r in rows[1:]] == [r.first_step + r.steps for r in rows[:-1]]
    assert 128 <= len(rows) <= 256
    assert peak < MIB


def drifting(chance):
    """Noise as on a busy machine, whose speed changes about every second."""
    levels = [chance.uniform(0.71, 1.34) for _ in range(999)]
    return lambda step: 10 * levels[step // 100] * chance.lognormvariate(0, 0.2)


HEALTHY = {
    "noise": lambda chance: drifting(chance),
    "warm-up": lambda _: lambda step: 10 + 500 * (step < 5),
    "evaluations": lambda _: lambda step: 10 + 3000 * (step % 97 == 96),
    "a checkpoint at the end": lambda _: lambda step: 10 + 40_000 * (step == 149),
    "bursts from workers": lambda _: lambda step: 80 if step % 4 == 0 else 0.3,
    "a slow spell that passes": lambda _: lambda step: 50 if 60 < step < 110 else 10,
    "a cache that fills": lambda _: lambda step: 40 if step < 100 else 10,
}


@pytest.mark.parametrize("name", HEALTHY)
@pytest.mark.parametrize("steps", [150, 700, 9000])
def test_healthy_runs_have_no_trend(watched, name, steps):
    for seed in range(5 if name == "noise" else 1):
        assert slowing(Paces.of_watched(watched(steps, HEALTHY[name](random.Random(seed))))) is None


@pytest.mark.parametrize(
    ("steps", "ms", "ratio"),
    [
        (150, lambda step: 5 + step / 5, 5.1),
        (9000, lambda step: 10 if step < 6000 else 17, 1.7),
        (900, lambda step: 10 if step < 700 else 30, 3),
        (300, lambda step: 2 if step < 260 else 40, 20),
    ],
)
def test_slowdowns_are_measured(watched, steps, ms, ratio):
    assert slowing(Paces.of_watched(watched(steps, ms))).ratio == pytest.approx(ratio, rel=0.05)


def test_a_wait_for_a_core_counts_only_once_it_has_lasted(watched):
    def change(steps):
        waited = lambda step: 40 * (step > 500)  # noqa: E731
        rows = watched(steps, lambda step: 10 + waited(step), waited=waited)
        return lasting_change(Paces.of_watched(rows))

    assert change(700) is None
    assert change(1300).is_from_waiting


@pytest.mark.parametrize(
    ("steps", "mib", "per_step", "is_a_leak"),
    [
        (60, lambda step: 100 + step, MIB, True),
        (20_000, lambda step: 100 + step + 50 * (step % 7), MIB, True),
        (20_000, lambda step: 100 + step / 2048, 512, False),
        (500, lambda step: 100 + min(step, 440), 0, False),
        (500, lambda step: 100 + step % 100, 0, False),
        (500, lambda step: 100 + 900 * (step > 1), 0, False),
    ],
)
def test_memory_growth(watched, steps, mib, per_step, is_a_leak):
    growth = memory_growth(watched(steps, lambda _: 1, mib))
    assert (growth.bytes_per_step, growth.is_a_leak) == (pytest.approx(per_step, 0.03), is_a_leak)


@pytest.mark.parametrize(
    ("mask", "waited", "words"),
    [(0x20, 0, "has become throttled"), (0, 10, "waiting for a CPU core"), (0, 0, "--skip 5400")],
)
def test_a_slowdown_names_what_is_behind_it(watched, mask, waited, words):
    rows = watched(6000, lambda s: 10 + 10 * (s >= 4000), waited=lambda s: waited * (s >= 4000))
    job = Job()
    job.run(100)
    masks = [mask * (each >= 40) for each in range(80)]
    samples = samples_of(range(80), masks, utilization_percent=100)
    trace = changed(trace_of(job.profile()), wall_ns=80 * 10**9, run=Run(rows), samples=samples)
    (finding,) = (each for each in profile_from(trace).findings if each.rule == "slowdown")
    assert "2.0x slower than at first" in finding.message
    assert words in finding.message + finding.advice


@pytest.mark.parametrize(("later_samples", "is_slower"), [(8, True), (128, False)])
def test_larger_batches_are_no_slowdown(watched, later_samples, is_slower):
    rows = watched(900, lambda step: 10 if step < 700 else 90)
    rows = tuple(replace(r, samples=8 if r.first_step < 700 else later_samples) for r in rows)
    job = Job()
    job.run(100)
    profile = profile_from(changed(trace_of(job.profile()), run=Run(rows)))
    assert ("slowdown" in [each.rule for each in profile.findings]) == is_slower
