"""Steps, errors and advice, for programs as people write them."""

import pytest

SETUP = """
from torch.utils.data import DataLoader
G, D = nn.Linear(8, 8), nn.Linear(8, 8)
og, od = (torch.optim.SGD(m.parameters(), 0.1) for m in (G, D))
def train(model, optimizer):
    model(x).sum().backward()
    optimizer.step()
w = torch.ones(8, 8, requires_grad=True)
H = nn.Linear(8, 8)
for weight in H.parameters():
    own = torch.optim.SGD([weight], 0.1)
    weight.register_post_accumulate_grad_hook(lambda _, own=own: own.step())
"""
LOOPS = {
    "critic": "for _ in range(12):\n  for _ in range(3): train(D, od)\n  train(G, og)",
    "gan": "for _ in DataLoader(range(12)):\n  train(D, od)\n  train(G, og)",
    "hooks": "for _ in range(12):\n  H(x).sum().backward()",
    "accumulation": (
        "for i in DataLoader(range(24)):\n  G(x).sum().backward()\n  if i % 2: og.step()"
    ),
    "accumulation for a new optimizer": (
        "new = torch.optim.SGD(D.parameters(), 0.1); od.zero_grad()\n"
        "for i in DataLoader(range(72)):\n  D(x).sum().backward()\n  if i % 6 == 5: new.step()"
    ),
    "by hand": (
        "for _ in DataLoader(range(12)):\n  nn.functional.linear(x, w).sum().backward()\n"
        "  w.data -= 0.1 * w.grad; w.grad = None"
    ),
    "no update": "for _ in DataLoader(range(12)):\n  og.zero_grad(); G(x).sum().backward()",
    "two loaders": (
        "a, b = iter(DataLoader(range(12))), iter(DataLoader(range(12)))\n"
        "for _ in range(12):\n  next(a)\n  next(b)\n  G(x)"
    ),
    "validation": "for _ in range(12): train(G, og)\nfor _ in DataLoader(range(4)): G(x)",
    "inference": "for _ in range(2):\n  for _ in DataLoader(range(6)):\n    G(x)",
}


@pytest.fixture
def kernel(kernel):
    kernel.run(SETUP)
    return kernel


@pytest.mark.parametrize("loop", LOOPS)
def test_a_step_is_an_iteration_with_or_without_options(kernel, loop):
    def products_a_step(options):
        kernel.run(f"%%gpuprofile {options}\n{LOOPS[loop]}")
        steps = kernel.profile()["steps"]
        starts = kernel.value(
            "nbprof.last().events.query('name == \"aten::linear\"').start_ns.tolist()"
        )
        return [sum(0 <= t - s["start_ns"] < s["wall_ns"] for t in starts) for s in steps]

    whole = products_a_step("")
    assert whole == whole[:1] * 12
    assert products_a_step("--skip 4 --steps 5") == whole[:5]


def test_steps_says_when_it_had_no_effect(kernel):
    assert "--steps 3 had no effect" in kernel.run("%%gpuprofile --steps 3\nx @ x;").text
    never_stepped = "%%gpuprofile --steps 3\nfor _ in DataLoader(range(6)): G(x).sum().backward()"
    assert "never used them" in " ".join(kernel.run(never_stepped).text.split())


@pytest.mark.parametrize(
    ("code", "extra_work"),
    [
        ("[G(x) for _ in range(3)]", "evaluation"),
        ("torch.save(G.state_dict(), 'g.pt')", "checkpoint"),
    ],
)
def test_a_step_with_an_evaluation_or_a_checkpoint_is_not_steady(kernel, code, extra_work):
    kernel.run(f"%%gpuprofile\nfor i in range(9):\n  if i == 6: {code}\n  train(G, og)")
    steps = kernel.profile()["steps"]
    assert [step["extra_work"] for step in steps] == [None] * 6 + [extra_work, None, None]
    assert not steps[6]["steady"]


def test_marks_carry_their_kind_and_counts(kernel):
    kernel.run(
        "%%gpuprofile\nfor kind in 'abbb':\n  x @ x\n  nbprof.step(kind, samples=8, tokens=64)"
    )
    first, *_, last = kernel.profile()["steps"]
    assert (first["kind"], first["steady"], first["warmup"]) == ("a", False, False)
    assert (last["kind"], last["samples"], last["tokens"], last["steady"]) == ("b", 8, 64, True)
    assert (
        "must be an int" in kernel.run("nbprof.step(samples=x)", expect_error=True).error["evalue"]
    )


def test_the_headline_opens_with_the_error(kernel):
    reply = kernel.run("%%gpuprofile\nx @ x\nundefined", expect_error=True)
    assert reply.text.startswith("The code raised NameError")
    assert kernel.profile()["error"] == "NameError"
    assert "No rule found" not in reply.text


@pytest.mark.parametrize("width", [1, 4000], ids=["tiny", "wide"])
def test_a_loop_of_small_operators_is_blamed_rather_than_backward(kernel, width):
    kernel.run(
        f"""
        %%gpuprofile
        for _ in range(5):
            y, total = G(x).repeat(1, {width}), 0
            for i in range(300):
                total = total + y[i % 8].sum()
            total.backward()
            og.step()
        """
    )
    assert ["tensor-loop", 5] in kernel.value("[(f.rule, f.line) for f in nbprof.last().findings]")


def test_workers_that_restart_each_epoch_are_named(kernel):
    kernel.run("def start_slowly(worker): time.sleep(0.1)")
    kernel.run("slow_start = dict(multiprocessing_context='fork', worker_init_fn=start_slowly)")
    kernel.run(
        """
        %%gpuprofile
        loader = DataLoader(torch.zeros(2, 8), num_workers=1, **slow_start)
        for _ in range(6):
            for batch in loader: train(G, og)
        """
    )
    (finding,) = (each for each in kernel.profile()["findings"] if each["rule"] == "dataloader")
    assert finding["line"] == 4
    assert "persistent_workers" in finding["advice"]


def test_a_slow_line_after_the_loop_leads_the_headline(kernel):
    reply = kernel.run("%%gpuprofile\nfor _ in range(9): train(G, og)\ntime.sleep(1)")
    assert "was spent outside the steps, mostly in Python code" in reply.text
    assert ["python-bound", 3] in kernel.value("[(f.rule, f.line) for f in nbprof.last().findings]")


def test_lines_match_within_their_function_and_one_that_did_not_run_is_not_removed(kernel):
    kernel.run("def f():\n    return x + 1\ndef g():\n    return x + 1")
    cell = "%%gpuprofile {}\nif use_f:\n    f()\nelse:\n    g()\n{}"
    kernel.run("use_f = True")
    kernel.run(cell.format("old", "unrelated = [None]"))
    kernel.run("use_f = False")
    kernel.run(cell.format("new", ""))
    lines = kernel.value("nbprof.compare(old, new).to_dict()['lines']")
    assert sorted(
        (line["status"], (line["source"] or line["before_source"]).strip()) for line in lines
    ) == [
        ("did not run", "f()"),
        ("did not run", "return x + 1"),
        ("kept", "if use_f:"),
        ("newly run", "g()"),
        ("newly run", "return x + 1"),
        ("removed", "unrelated = [None]"),
    ]


def test_a_failed_cell_with_stacks_stops_tracing_before_its_traceback(kernel):
    kernel.run(
        """
        was_tracing = []
        class Probe(Exception):
            def _render_traceback_(self):
                was_tracing.append(torch.autograd._profiler_enabled())
                return []
        """
    )
    kernel.run("%%gpuprofile --stack\nx @ x\nraise Probe", expect_error=True)
    assert set(kernel.value("was_tracing")) == {False}
    assert not kernel.profile()["truncated"]
