"""The early report, `--stop`, `--watch-only`, the watch on the rest, and later traces."""

import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.long

SETUP = """
from torch.utils.data import DataLoader
model = nn.Linear(8, 8)
opt = torch.optim.SGD(model.parameters(), 0.01)
scaler = torch.amp.GradScaler("cpu")
loader = DataLoader(torch.ones(400, 8), batch_size=4)
def train(x=x):
    scaler.scale(model(x).sum()).backward()
    scaler.step(opt)
    scaler.update()
def steps_in_the_live_line():
    return nbprof.capture.recorder.active_recorder().while_watching.__self__._last[1]
def patches():
    hooks = sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks
    fetch = torch.utils.data.dataloader._BaseDataLoaderIter.__next__
    return repr([len(hooks), fetch, nn.Module.__call__, get_ipython().custom_exceptions])
"""
UNTIL_SHOWN = """
until = time.monotonic() + 60
for step in range(10**9):
    train(), time.sleep(0.002)
    if time.monotonic() > until or steps_in_the_live_line():
        break
"""


@pytest.fixture
def kernel(kernel):
    kernel.run(SETUP)
    before = kernel.value("patches()")
    yield kernel
    assert kernel.value("patches()") == before


@pytest.mark.parametrize("ending", ["", "1 / 0", "IPython.display.clear_output()"])
def test_the_report_comes_while_the_cell_runs_and_the_final_one_replaces_it(kernel, ending):
    cell = f"%%gpuprofile --steps 5\nimport IPython{UNTIL_SHOWN}{ending}"
    reply = kernel.run(cell, expect_error="/" in ending)
    report, *lines = reply.early
    assert "data-nbprof-data" in report["text/html"]
    assert any(" a step" in line["text/plain"] for line in lines)
    assert reply.html.count('class="nbprof-report') == 1
    profile = kernel.profile()
    assert (len(profile["steps"]), profile["run"]["steps"]) == (5, kernel.value("step") + 1)
    assert sum(row["steps"] for row in profile["pace"] if row["traced"]) <= 6
    assert kernel.value("[len(nbprof.last().later), int(nbprof.last().lines.hits.max()) > 4]") == [
        0,
        True,
    ]


def test_the_first_step_does_not_hold_the_time_that_nbprof_took_to_start(kernel):
    kernel.run("%%gpuprofile\nfor _ in range(5): train()")
    first = kernel.value("nbprof.last()._analysis.processes[0].trace.run.rows[0].__dict__")
    assert 0 < first["total_ns"] <= first["end_ns"]


def test_the_live_line_does_not_show_an_old_pace_as_new(kernel):
    cell = "for _ in range(9): train()\nfor _ in range(300): time.sleep(0.01)"
    last = kernel.run(f"%%gpuprofile --steps 5\n{cell}").early[-1]["text/plain"]
    assert "step 9 ended" in last
    assert "a step" not in last


def test_a_script_gets_the_early_report_on_stderr_and_can_be_stopped(tmp_path):
    loop = "for step in range(100):\n    nbprof.step(), time.sleep(0.02)\nprint('finished')"
    (tmp_path / "a.py").write_text(f"import time, nbprof, torch\n{loop}")
    command = [sys.executable, "-m", "nbprof", "run", "--steps", "5"]
    done = subprocess.run([*command, "a.py"], cwd=tmp_path, capture_output=True, text=True)
    assert "still running" in done.stderr
    finished, _, vitals, *_ = done.stdout.splitlines()
    assert (finished, vitals.split(" · ")[-1]) == ("finished", "only 5 steps traced")
    done = subprocess.run(
        [*command, "--stop", "a.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines()[2].startswith(
        "Stopped after 5 steps. At this pace, this loop's 100 would take"
    )


@pytest.mark.parametrize(
    ("loop", "planned", "words"),
    [
        ("for epoch in range(1, 1 + 3):\n  for x in loader: train(x); n += 1", 300, "loop's 300"),
        ("while True:\n  for i, x in enumerate(loader): train(x); n += 1", None, "an epoch of 100"),
        ("for x in loader: model(x); n += 1", 100, "loop's 100"),
        ("for _ in range(70): train(); n += 1", 70, "loop's 70"),
        ("try: 1 / 0\nexcept Exception:\n  for _ in range(70): model(x); n += 1", 70, "loop's 70"),
        ("for x in loader:\n  train(x); n += 1\n  if n > 60: break", None, ""),
        (
            "for _ in range(9):\n  for x in loader: train(x); n += 1\n  if n: break",
            None,
            "an epoch",
        ),
        ("while True: n += 1; x + 1; nbprof.step()", None, ""),
        (
            "for i, x in enumerate(loader):\n  model(x).sum().backward()\n"
            "  if i % 2: opt.step(); n += 1",
            *(50, "loop's 50"),
        ),
    ],
)
def test_stop_ends_the_cell_cleanly_and_estimates_the_run(kernel, loop, planned, words):
    reply = kernel.run(f"%%gpuprofile --steps 6 --stop\nn = 0\n{loop}\nprint('finished')")
    assert (reply.stdout, reply.stderr, reply.error, kernel.value("n")) == ("", "", None, 6)
    assert "only 6 steps traced Stopped after 6 steps." in reply.text
    assert words in reply.text
    assert ("At this pace" in reply.text) == bool(words)
    assert (kernel.profile()["run"]["planned_steps"], kernel.profile()["error"]) == (planned, None)
    kernel.run("for x in loader: train(x)")


def test_the_estimate_includes_the_evaluations_that_were_traced(kernel):
    reply = kernel.run("""
        %%gpuprofile --steps 25 --stop
        for epoch in range(100):
            for _ in range(10): train()
            with torch.no_grad():
                for _ in range(10): model(x), time.sleep(0.03)
    """)
    assert float(re.search(r"loop's 1,000 would take about ([\d.]+) s", reply.text)[1]) > 23


def test_stop_works_in_every_form(kernel):
    kernel.run("def fit():\n    global n\n    for n, x in enumerate(loader): train(x)")
    for code in (
        "with nbprof.profile(steps=4, stop=True, quiet=True): fit()",
        "nbprof.profile(steps=4, stop=True, quiet=True)(fit)()",
        "%gpuprofile --steps 4 --stop --quiet fit()",
        "%gputrace start --steps 4 --stop --quiet\nfit()",
    ):
        assert kernel.run(f"n = 0\n{code}").error is None
        assert kernel.value("n") == 3
    kernel.run("fit()\n%gputrace stop")
    assert kernel.value("n") == 99


@pytest.mark.parametrize(
    ("options", "words"), [("--stop", "needs --steps"), ("--watch-only --memory", "traces nothing")]
)
def test_options_that_make_no_sense_together(kernel, options, words):
    assert words in kernel.run(f"%%gpuprofile {options}\npass", expect_error=True).stderr


@pytest.mark.parametrize(
    ("options", "loop", "steps"),
    [
        ("--watch-only", "for x in loader: train(x)", 100),
        ("--watch-only", "for x in loader: model(x)", 100),
        ("--steps 3", "for x, _ in zip(loader, loader): model(x)", 50),
        ("--steps 3", "for x in loader: model(x)", 100),
        ("--steps 3 --skip 5", "for _ in range(3000): train()", 3000),
        ("--steps 3", "for _ in range(40): train(); other.step()", 40),
        ("--steps 3", "for _ in range(60): train(); train(); nbprof.step()", 60),
        ("--watch-only", "for x in loader: model(x)\nfor x in loader: train(x)", 100),
        ("--steps 3", "for _ in range(40): train()\nfor _ in range(40): train(); other.step()", 80),
        ("--steps 3", "for _ in range(40): model(x)", None),
    ],
)
def test_every_step_is_counted_with_no_hook_or_tracer_left_on(kernel, options, loop, steps):
    kernel.run("other = torch.optim.SGD([nn.Parameter(x)], 0)")
    loop = loop.replace("zip(loader, loader)", "zip(loader, DataLoader(range(50)))")
    probe = "on = [sys.gettrace(), sys.getprofile(), torch.autograd._profiler_enabled()]"
    reply = kernel.run(f"%%gpuprofile {options}\n{loop}\n{probe}")
    assert not kernel.value("any(on)")
    profile = kernel.profile()
    assert profile["run"]["steps"] == steps
    assert len(profile["pace"]) <= 256
    if "watch" in options:
        assert reply.text.startswith("The code took 100 steps in")
        assert "!" not in reply.text


def test_watching_starts_when_pytorch_is_imported(new_kernel):
    kernel = new_kernel()
    kernel.run("%load_ext nbprof")
    kernel.run(
        "%%gpuprofile --watch-only\nimport torch\nlist(torch.utils.data.DataLoader(range(7)));"
    )
    assert kernel.profile()["run"]["steps"] == 7


def test_the_watch_makes_dynamo_compile_nothing_new(kernel):
    kernel.run("""
        update = torch.compile(opt.step, backend="eager")
        def fit():
            for _ in range(20): model(x).sum().backward(); update()
        fit()
        count = lambda: dict(torch._dynamo.utils.counters["frames"])
        before = count()
    """)
    kernel.run("%%gpuprofile --watch-only\nfit()")
    assert kernel.value("[count() == before, nbprof.last().run.steps]") == [True, 20]
    kernel.run("torch.compiler.reset()")


@pytest.mark.parametrize("options", ["", "--steps 20"])
def test_steps_that_grow_are_a_finding_and_are_not_called_steady(kernel, options):
    cell = "for step in range(100):\n    train()\n    time.sleep(0.003 + step * 0.0004)"
    reply = kernel.run(f"%%gpuprofile {options}\n{cell}")
    profile = kernel.profile()
    finding = profile["findings"][0]
    assert finding["rule"] == "slowdown"
    assert profile["run"]["last_step_ns"] > 38_000_000
    if not options:
        assert finding["line"] == 4
        assert "steady" not in reply.text.split("Your code")[0]
        assert not any(step["steady"] for step in profile["steps"])
    assert kernel.value("len(nbprof.last().plot.pace().data[0].x)") == 100


def test_a_lasting_change_is_traced_again_and_saved(kernel):
    kernel.run(
        "from nbprof.api import live\nshare, live._MOST_SHARE_TRACED = live._MOST_SHARE_TRACED, 1"
    )
    reply = kernel.run("""
        %%gpuprofile p --limit 2
        until, slow = time.monotonic() + 60, 0
        recorder = nbprof.capture.recorder.active_recorder()
        while slow < 600 and not (recorder.later and slow % 30 == 0) and time.monotonic() < until:
            train()
            slow += bool(recorder.stretch.stop_ns) and recorder.logs.steps.run.steps > 900
            time.sleep(0.04 if slow else 0.001)
        del recorder
    """)
    kernel.run(
        "live._MOST_SHARE_TRACED = share; p.save('long.nbprof'); q = nbprof.load('long.nbprof')"
    )
    assert kernel.value("[len(each.steps) for each in q.later]") == [5]
    assert (
        kernel.value("[q.to_dict()[k] == p.to_dict()[k] for k in ('run', 'pace', 'findings')]")
        == [True] * 3
    )
    finding = kernel.profile()["findings"][0]
    assert (finding["rule"], finding["line"]) == ("slowdown", 7)
    assert "line 7 grew from" in reply.text
    assert kernel.value("len(p.plot.pace().layout.shapes)") == 2
    assert kernel.value("p.between(0, 10**6).pace.empty")
