"""`%%gputry` on hand-written loops: what it measures, and what it says to paste."""

import pytest

from tests.support.trials import HELPERS, QUICK, check_edit, refusal, tried

pytestmark = pytest.mark.long

SETUP = """
seed()
data = TensorDataset(torch.randn(256, 8), torch.randint(4, (256,)))
loader = DataLoader(data, 8, shuffle=True)
model = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.Dropout(), nn.Linear(32, 4))
opt = torch.optim.AdamW(model.parameters(), 0.05)
"""
TRAIN = """
for x, y in loader:
    out = model(x)
    loss = nn.functional.cross_entropy(out, y)
    opt.zero_grad()
    loss.backward()
    opt.step()
"""
INFER = "for x, y in loader:\n    out = model(x)"
FAKE_CLOCK = """
from unittest import mock
import types
now = types.ModuleType("now")  # A module, so that no restore turns it back.
now.ns = 0
faked = mock.patch("nbprof.experiments.trying.steps.clock", now)
now.now_ns = lambda: now.ns
faked.start()
"""


@pytest.fixture
def kernel(kernel):
    kernel.run(HELPERS + SETUP)
    return kernel


@pytest.fixture
def clocked(kernel):
    """Only what the cell adds to `now.ns` takes time."""
    kernel.run(FAKE_CLOCK)
    yield kernel
    kernel.run("faked.stop()")


def test_speeds_verdicts_and_the_combined_edit(clocked):
    cost = "    now.ns += 10**6 * (len(x) + (4 if opt.param_groups[0]['fused'] else 12))"
    reply, variants = tried(clocked, "--fused --batch 4,8,32 --steps 4 --rounds 2", TRAIN + cost)
    assert {
        n: (v["status"], v["verdict"], v["samples_per_second"]) for n, v in variants.items()
    } == {
        "as written": ("ran", None, pytest.approx(400)),
        "fused": ("ran", "faster", pytest.approx(8000 / 12)),
        "batch 4": ("ran", "slower", pytest.approx(250)),
        "batch 8": ("already_on", None, None),
        "batch 32": ("ran", "faster", pytest.approx(32000 / 44)),
        "fused + batch 32": ("ran", "faster", pytest.approx(32000 / 36)),
    }
    assert variants["fused"]["interval"] == pytest.approx([20 / 12] * 2)
    assert variants["fused"]["result_change"] < 1e-4 < clocked.value("t.to_dict()['seed_change']")
    assert variants["batch 32"]["result_change"] is None
    assert reply.text.startswith("`fused + batch 32` is 2.22x faster than the cell as written.")
    for words in ("not compared", "another seed", "0.05, fused=True)", "(data, 32, shuffle=True)"):
        assert words in reply.text
    assert "<table" in reply.html
    assert "application/vnd.plotly.v1+json" in reply.displays[-1]


def test_a_switch_that_saves_nothing_gets_no_verdict_and_no_edit(clocked):
    reply, variants = tried(clocked, "--fused --steps 3 --rounds 2", TRAIN + "    now.ns += 1000")
    assert (variants["fused"]["verdict"], clocked.value("t.best")) == ("unclear", None)
    assert reply.text.startswith("Nothing was clearly faster.")
    assert "fused=True" not in reply.text


@pytest.mark.parametrize(
    ("cell", "samples"),
    [
        (TRAIN.replace("    opt.step()", "    if now.ns % 3: opt.step()"), 8),
        ("for x, _ in DataLoader(data, 2): model(x)" + TRAIN, 8),
        ("for i in range(99):\n    model(torch.ones(4, 8))\n    nbprof.step(samples=5)", 5),
        ("for i in range(99):\n    model(torch.ones(4, 8))", None),
        ("for x, _ in DataLoader(data, 100):\n    model(x)", 256 / 3),
    ],
    ids=["accumulation", "evaluation first", "marks", "no loader", "shorter than the warm-up"],
)
def test_samples_are_those_of_the_timed_steps(clocked, cell, samples):
    _, variants = tried(clocked, "--no-grad --steps 4 --rounds 1", f"{cell}\n    now.ns += 10**9")
    rate = variants["as written"]["samples_per_second"]
    assert rate == pytest.approx(samples)


@pytest.mark.parametrize(
    ("cell", "option", "words"),
    [
        (TRAIN, "--amp", "torch.bfloat16):\n    out = model(x).float()"),
        (TRAIN, "--fused", "fused=True"),
        (TRAIN, "--batch 16", "DataLoader(data, 16, shuffle=True)"),
        (TRAIN, "--workers 1", "num_workers=1"),
        (INFER, "--no-grad", "with torch.no_grad():\n    out = model(x)"),
    ],
)
def test_the_edit_gives_the_variants_results(kernel, cell, option, words):
    check_edit(kernel, SETUP, cell, option, words)


def test_float16_with_no_scaler_matches_the_edit_that_adds_one(kernel):
    cell = TRAIN.replace(
        "    opt.step", "    nn.utils.clip_grad_norm_(model.parameters(), 0.1)\n    opt.step"
    )
    kernel.run("""
        from unittest import mock
        from nbprof.analysis.findings.fixes import autocast
        as_on_a_t4 = mock.patch.object(autocast, "type_for", lambda _: "float16")
        as_on_a_t4.start()
        start = torch.amp.GradScaler.__init__.__defaults__
        torch.amp.GradScaler.__init__.__defaults__ = ("cpu", 1024.0, *start[2:])
    """)
    try:
        fix = check_edit(kernel, SETUP, cell, "--amp", "grad_scaler.unscale_(opt)")["fix"]
    finally:
        kernel.run("as_on_a_t4.stop(); torch.amp.GradScaler.__init__.__defaults__ = start")
    assert "grad_scaler.step(opt)\ngrad_scaler.update()" in fix


def test_outputs_are_compared_by_row_at_another_batch_size(kernel):
    kernel.run("model.eval()")
    _, variants = tried(kernel, f"--batch 32 --amp {QUICK}", INFER)
    assert variants["batch 32"]["result_change"] < 1e-6 < variants["amp"]["result_change"] < 0.05


@pytest.mark.parametrize(
    ("setup", "cell", "option", "status", "words"),
    [
        ("", TRAIN, "--no-grad", "refused", "backward"),
        ("", TRAIN, "--tf32", "no_effect", "no TF32"),
        ("", INFER, "--fused", "no_effect", "No optimizer"),
        ("opt = torch.optim.RMSprop(model.parameters())", TRAIN, "--fused", "no_effect", "RMSprop"),
        ("model = nn.LayerNorm(8)", INFER, "--amp", "no_effect", "16 bits"),
        ("loader = list(loader)", TRAIN, "--workers 2", "no_effect", "No DataLoader"),
        (
            "loader = DataLoader(data, batch_sampler=[[0, 1]] * 9)",
            *(TRAIN, "--batch 4", "refused", "its own batches"),
        ),
        (
            "",
            TRAIN + "    x.view(8, 8)",
            "--batch 4",
            "failed",
            "line 8 raised RuntimeError: shape",
        ),
        (
            "",
            TRAIN + "    torch.empty(len(x) ** 6 if len(x) > 8 else 0)",
            "--batch 256",
            "out_of_memory",
            "",
        ),
    ],
)
def test_a_switch_that_is_not_timed_says_why(kernel, setup, cell, option, status, words):
    kernel.run(setup or "pass")
    _, variants = tried(kernel, f"{option} {QUICK}", cell)
    first, variant = variants.values()
    assert (first["rounds"], variant["status"], variant["fix"]) == (1, status, None)
    assert words in (variant["reason"] or "")


def test_with_no_switch_it_tries_what_the_findings_say(kernel):
    kernel.run("model.eval()")
    assert "To measure it: `%%gputry --no-grad`" in kernel.run(f"%%gpuprofile\n{INFER}").text
    findings = {each["rule"]: each for each in kernel.profile()["findings"]}
    assert findings["missing-no-grad"]["try_with"] == "--no-grad"
    assert "no-grad" in tried(kernel, QUICK, INFER)[1]


def test_a_cell_that_fails_or_takes_no_steps(kernel):
    reply, variants = tried(kernel, "--amp", "\n\nmodel(undefined)")
    assert variants["as written"]["status"] == "failed"
    assert "line 2 raised NameError" in reply.text
    assert "took no steps" in refusal(kernel, "model(torch.ones(2, 8))")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--workers two", "whole numbers"),
        ("--batch 0", "from 1 up"),
        ("--rounds 0", "1 or more"),
        ("--fast", "--fast"),
        ("\nfor", "line 2 is not valid Python"),
    ],
)
def test_a_bad_option_is_one_line_and_nothing_runs(kernel, line, words):
    reply = kernel.run(f"%%gputry {line}\nos.mkdir('ran')", expect_error=True)
    assert reply.stderr.count("\n") == 1
    assert words in reply.stderr


def test_compiling_adds_one_graph_however_many_runs_there_are(kernel):
    kernel.run("""
        from functools import partial
        from unittest import mock
        eager = mock.patch("torch.compile", partial(torch.compile, backend="eager"))
        eager.start()
        count = lambda: torch._dynamo.utils.counters["stats"]["unique_graphs"]
        class Net(nn.Linear):
            def forward(self, x): return super().forward(x).relu()
    """)
    try:
        check_edit(kernel, SETUP, TRAIN, "--compile", "model = torch.compile(model)")
        setup = SETUP.replace("model = ", "model = Net(8, 4)  # ")
        kernel.run(f"{setup}before = count()")
        tried(kernel, "--compile --steps 3 --rounds 3", TRAIN)
        assert kernel.value("count() - before") == 1
        check_edit(kernel, setup, TRAIN, "--compile", "model.compile()")
    finally:
        kernel.run("eager.stop(); torch.compiler.reset()")


@pytest.mark.parametrize(("steps", "speedup"), [(4, (32 + 16) / (2 + 16)), (3, 16)])
def test_variants_are_timed_over_whole_epochs_or_all_within_one(clocked, steps, speedup):
    cell = "for epoch in range(9):\n  for x, _ in loader: model(x); now.ns += 1\n  now.ns += 16"
    _, variants = tried(clocked, f"--batch 128 --steps {steps} --rounds 1", cell)
    assert variants["batch 128"]["speedup"] == pytest.approx(speedup)


def test_the_edit_is_of_the_loader_and_the_optimizers_that_were_switched(kernel):
    setup = f"""{SETUP}
def training():
    return DataLoader(data, batch_size=8)
def validation():
    return DataLoader(data, batch_size=9)
other = torch.optim.AdamW(model[0].parameters())"""
    cell = "next(iter(validation()))" + TRAIN.replace("loader", "training()") + "    other.step()"
    assert "=9" not in check_edit(kernel, setup, cell, "--batch 16", "batch_size=16")["fix"]
    assert check_edit(kernel, setup, cell, "--fused", "fused=True")["fix"].count("fused") == 2


def test_a_finding_that_no_switch_can_try_is_named(kernel):
    reply = kernel.run(f"%%gputry --steps 2 --rounds 1{TRAIN}    time.sleep(0.03)")
    assert 'No switch tries the advice for "The code sleeps"' in reply.text
