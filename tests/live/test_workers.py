"""Seeing inside DataLoader workers, which must make the same batches as ever."""

from pathlib import Path

import pytest

from nbprof.capture.backends.pytorch.worker_probe import LoggedBatch
from nbprof.capture.backends.pytorch.workers import time_by_stack
from tests.support.kernel import by_name

PICTURES = """\
import os, time, torch, zlib
class Blur:
    def __call__(self, x):
        time.sleep(0.02)
        return x
class Flip:
    def __call__(self, x):
        return x + torch.rand(1)
class Count:
    def __call__(self, x):
        return sum(i * i for i in range(30_000))
class Checksum:
    def __call__(self, x):
        return zlib.crc32(bytes(8192))  # It releases the GIL but, unlike a sleep, keeps the core.
class Sums(torch.utils.data.Dataset):
    def __len__(self):
        return 200
    def __getitem__(self, i):
        return Checksum()(Count()(i))
class Pictures(torch.utils.data.Dataset):
    dies_at = None
    def __len__(self):
        return 48
    def __getitem__(self, i):
        if i == self.dies_at:
            time.sleep(0.5)  # A batch can be received only while its worker lives.
            os._exit(1)
        return Blur()(Flip()(torch.full([8], float(i + seeded))))
seeded = 0
def seed(worker):
    global seeded
    seeded = 100
"""
SETUP = """
import importlib; importlib.invalidate_caches()
import pictures
def loader(workers, data=pictures.Pictures(), size=2, **settings):
    generator = torch.Generator().manual_seed(0)
    return torch.utils.data.DataLoader(
        data, size, num_workers=workers, worker_init_fn=pictures.seed, generator=generator,
        **settings,
    )
def train(batches, seconds=0.015):
    seen = []
    for batch in batches:
        seen.append((batch * 1).tolist()); time.sleep(seconds)
    return seen
"""


@pytest.fixture
def kernel(kernel):
    Path(kernel.value("os.getcwd()"), "pictures.py").write_text(PICTURES)
    kernel.run(SETUP)
    return kernel


def finding_of(profile):
    return next((each for each in profile["findings"] if each["rule"] == "dataloader"), None)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_slow_transform_is_named_on_its_line(kernel, method):
    kernel.run(f"batches = loader(1, multiprocessing_context={method!r})")
    kernel.run("%%gpuprofile\nseen = train(batches)")
    profile = kernel.profile()
    assert "pictures.py line 4 (time.sleep(0.02))" in finding_of(profile)["message"]
    assert "transform Blur" in finding_of(profile)["message"]
    assert profile["loader"]["batch_ns"] >= 40e6
    assert not profile["loader"]["is_estimate"]
    assert by_name(profile["transforms"])["Blur"]["total_ns"] > 0.8 * 48 * 20e6
    assert kernel.value("batches.worker_init_fn is pictures.seed and seen == train(loader(1))")


def test_the_advised_number_of_workers_ends_the_finding(kernel):
    kernel.run("%%gpuprofile\ntrain(loader(1, size=6), 0.09);")
    profile = kernel.profile()
    needed = profile["loader"]["workers_needed"]
    assert f"`num_workers={needed}, persistent_workers=True`." in finding_of(profile)["advice"]
    assert needed in (2, 3)  # A batch takes 120 ms to make, and 90 ms to use.
    kernel.run(f"%%gpuprofile\ntrain(loader({needed}, size=6), 0.09);")
    assert finding_of(kernel.profile()) is None


def test_a_comparison_leaves_out_the_workers_part_of_the_warm_up(kernel):
    loop = "for i, _ in enumerate(loader(2, size=8)):\n    x + 1, time.sleep(0.8 * (i == 0))"
    kernel.run(f"%%gpuprofile before\n{loop}")
    kernel.run("both = nbprof.compare(before, before).to_dict()")
    both, whole = kernel.value("both"), kernel.profile()["lines"]
    (whole_ns,) = (each["cpu_ns"] for each in whole if "sleep(0.02)" in each["source"])
    (line,) = (each for each in both["lines"] if "sleep(0.02)" in each["source"])
    assert both["unit"] == "sample"
    assert line["after_cpu_ns"] == pytest.approx(whole_ns / 48, rel=0.01)


def test_python_is_not_charged_to_the_call_that_next_releases_the_gil(kernel):
    kernel.run("%%gpuprofile\nlist(loader(1, pictures.Sums()));")
    assert kernel.profile()["transforms"][0]["name"] == "Count"


def test_workers_that_were_running_are_estimated_from_the_waits(kernel):
    kernel.run("batches = iter(loader(1, collate_fn=lambda _: torch.tensor(time.monotonic_ns())))")
    kernel.run("next(batches);")
    kernel.run("%%gpuprofile\nmade_ns = train(batches)")
    profile = kernel.profile()
    assert "as estimated from the waits" in finding_of(profile)["message"]
    assert profile["loader"]["is_estimate"]
    assert not profile["transforms"]
    made_ns = kernel.value("made_ns")
    true_ns = (made_ns[-1] - made_ns[0]) / (len(made_ns) - 1)
    assert profile["loader"]["batch_ns"] == pytest.approx(true_ns, rel=0.3)


def test_a_worker_that_dies_keeps_the_batches_that_it_finished(kernel):
    kernel.run("data = pictures.Pictures(); data.dies_at = 12")
    kernel.run("%%gpuprofile\ntry: train(loader(1, data))\nexcept RuntimeError: pass")
    (worker,) = kernel.value(
        "[{'batches': len(each.batches), 'total_ns': each.batches.total_ns}"
        " for each in nbprof.last()._recording.processes[0].trace.workers]"
    )
    assert worker["batches"] == 6
    blur_ns = by_name(kernel.profile()["transforms"])["Blur"]["total_ns"]
    assert 0.7 * 12 * 20e6 < blur_ns <= worker["total_ns"]


def worker_seconds(profile, source):
    return sum(row["worker_ns"] or 0 for row in profile["lines"] if source in row["source"]) / 1e9


def test_a_batch_is_all_charged_though_its_last_sample_came_early():
    early = LoggedBatch(0, 100, 0, samples=[(0, 10), (1, 40)], new_stacks=[])
    unsampled = LoggedBatch(100, 101, 0, samples=[], new_stacks=[])
    assert time_by_stack([early, unsampled, early]) == {0: 40, 1: 160}


def test_late_batches_are_timed_like_early_ones(kernel):
    kernel.run(
        """
        class Cached(torch.utils.data.Dataset):
            def __len__(self):
                return 2110
            def __getitem__(self, i):
                if i >= 2100:
                    time.sleep(0.03)
                return "a name"
        """
    )
    kernel.run("%%gpuprofile --quiet\nfor _ in loader(1, Cached(), size=None): pass")
    assert worker_seconds(kernel.profile(), "time.sleep(0.03)") > 0.25


def test_workers_that_start_before_tracing_log_only_the_traced_batches(kernel):
    kernel.run(
        """
        import glob, tempfile
        def switch_intervals(batch):
            time.sleep(0.01)
            return sys.getswitchinterval()
        folder = tempfile.tempdir = tempfile.mkdtemp()
        """
    )
    kernel.run(
        """
        %%gpuprofile --skip 10 --steps 10 --quiet
        seen = []
        for interval in loader(1, range(60), size=1, collate_fn=switch_intervals):
            seen.append([interval, len(glob.glob(f"{folder}/nbprof-*/*/*"))]); x @ x
        """
    )
    kernel.run("tempfile.tempdir = None")
    seen, usual = kernel.value("seen"), kernel.value("sys.getswitchinterval()")
    assert seen[5][1] == 0
    assert seen[18][1] == 1
    assert seen[-1][1] == 0
    assert seen[18][0] < seen[-1][0] == usual
    assert worker_seconds(kernel.profile(), "time.sleep(0.01)") > 0


def test_the_probe_calls_nothing_that_a_script_has_replaced(kernel):
    kernel.run(
        """
        import builtins
        def silence(worker):
            builtins.print = builtins.open = sys.stdout = sys.stderr = None
        batches = torch.utils.data.DataLoader(
            pictures.Pictures(), 12, num_workers=1, worker_init_fn=silence
        )
        """
    )
    assert kernel.run("%%gpuprofile --quiet\nlen(train(batches))").result == "4"
    assert worker_seconds(kernel.profile(), "time.sleep(0.02)") > 0.8 * 48 * 0.02


@pytest.mark.parametrize("part", ["_BatchLog._write", "_BatchLog._stack", "private.batch_fetchers"])
def test_a_fault_in_the_probe_is_a_warning_and_the_batches_come(kernel, faults, part):
    kernel.run(
        f"""
        from unittest import mock
        part = "nbprof.capture.backends.pytorch.worker_probe.{part}"
        with mock.patch(part, side_effect=ValueError("planted")), nbprof.profile(quiet=True):
            seen = train(loader(2, torch.utils.data.Subset(pictures.Pictures(), range(8))), 0)
        """
    )
    assert kernel.value("len(seen)") == 4
    assert kernel.note_codes().count("fault") == 1
    assert "planted" in faults.take()


@pytest.mark.parametrize(
    ("name", "path", "is_probed"),
    [
        ("_StatefulMultiProcessingDataLoaderIter", "stateful_dataloader/stateful_dataloader", True),
        ("PoolIterator", "unknown", False),
    ],
)
def test_a_loader_with_an_iterator_of_its_own_has_workers(kernel, name, path, is_probed):
    """torchdata's iterator is a fork of PyTorch's under another name, and so is this."""
    kernel.run(
        f"""
        import inspect
        from torch.utils.data import dataloader
        original, scope = dataloader._MultiProcessingDataLoaderIter, dict(vars(dataloader))
        fork = inspect.getsource(original).replace(original.__name__, "{name}")
        exec(compile(fork, "/site-packages/torchdata/{path}.py", "exec"), scope)
        batches = loader(2, torch.utils.data.Subset(pictures.Pictures(), range(16)))
        batches._get_iterator = lambda: scope["{name}"](batches)
        """
    )
    kernel.run("%%gpuprofile --quiet\ntrain(batches, 0);")
    profile = kernel.profile()
    assert profile["loader"]["workers"] == 2
    assert ("Blur" in by_name(profile["transforms"])) == is_probed
