"""The classic mistakes, live on the CPU: each is found, its fix ends it, and its double is not."""

import os
import sys

import pytest

from tests.support.pasting import Notebook

MODEL = """
import gc
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 64), nn.Dropout(), nn.ReLU(), nn.Linear(64, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
data = torch.randn(256, 64)
"""
TRAIN = """
for batch in data.split(32):
    model(batch).sum().backward()
    optimizer.step()
"""
INFER = "with torch.no_grad():\n    for batch in data.split(32):\n        y = model(batch)"
LANGUAGE_MODEL = """
class Speaker(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(500, 256), nn.Linear(256, 500)
    def forward(self, ids, attention_mask=None):
        return self.head(self.embed(ids))
speaker, ids = Speaker().eval(), torch.ones(2, 200, dtype=int)
"""
GENERATE = """
with torch.no_grad():
    for _ in range(12):
        logits = speaker({})
        ids = torch.cat([ids, logits[:, -1].argmax(-1, keepdim=True)], 1)
"""
PADDED = """
with torch.no_grad():
    for _ in range(6):
        speaker(ids, attention_mask=(torch.arange(200) < {}).long().expand(2, -1))
"""
DEEP = """
model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(100)))
teacher = __import__("copy").deepcopy(model).requires_grad_(False)
for each in model.parameters():
    each.data += 1
    each.grad = torch.ones_like(each)
"""


def test_graphs_that_no_backward_pass_uses(kernel):
    notebook = Notebook(
        kernel, MODEL + "model.eval()", "for batch in data.split(32):\n    y = model(batch)"
    )
    assert notebook.finding("missing-no-grad")["line"] == 3
    notebook.check_fix("missing-no-grad", "with torch.no_grad():\n    y = model(batch)")


@pytest.mark.parametrize(
    "cell",
    [
        "losses = [model(batch).sum() for batch in data.split(32)]\nsum(losses).backward()",
        "loss = model(data).sum()  # The next cell calls backward.",
        "model.eval().requires_grad_(False)\nfor batch in data.split(32): model(batch)",
        "model.eval()\nfor b in data.split(32): model(b.requires_grad_()).sum().backward()",
        TRAIN,
    ],
)
def test_graphs_for_a_backward_pass_are_no_mistake(kernel, cell):
    assert not {"missing-no-grad", "training-mode"} & {*Notebook(kernel, MODEL, cell).rules}


def test_inference_in_training_mode(kernel):
    notebook = Notebook(kernel, MODEL, INFER)
    assert notebook.finding("training-mode")["line"] == 4
    assert (
        "unless you sample with dropout on purpose" in notebook.finding("training-mode")["advice"]
    )
    notebook.check_fix("training-mode", "model.eval()")


@pytest.mark.parametrize("setup", ["model.eval()[1].train()", "del model[1]", "model[1].p = 0"])
def test_dropout_that_is_meant_or_absent_is_no_mistake(kernel, setup):
    assert "training-mode" not in Notebook(kernel, MODEL + setup, INFER).rules


@pytest.mark.parametrize(
    ("setup", "cell"),
    [
        ("torch.autograd.set_detect_anomaly(True)", TRAIN),
        ("", "torch.autograd.set_detect_anomaly(True)" + TRAIN),
        ("", "with torch.autograd.detect_anomaly():" + TRAIN.replace("\n", "\n    ")),
    ],
)
def test_anomaly_detection(kernel, setup, cell):
    try:
        notebook = Notebook(kernel, MODEL + setup, cell)
        notebook.check_fix("anomaly-detection", "set_detect_anomaly(False)")
    finally:
        kernel.run("torch.autograd.set_detect_anomaly(False)")


def test_checking_for_nans_by_hand_is_not_anomaly_detection(kernel):
    hooks = "for p in model.parameters(): p.register_hook(lambda g: g * ~g.isnan().any())"
    assert "anomaly-detection" not in Notebook(kernel, MODEL + hooks, TRAIN).rules


@pytest.mark.parametrize(
    ("given", "is_found"), [("ids", True), ("ids[:, -1:]", False), ("ids[:, -50:]", False)]
)
def test_generation_that_rereads_a_growing_sequence(kernel, given, is_found):
    rules = Notebook(kernel, LANGUAGE_MODEL, GENERATE.format(given)).rules
    assert ("no-kv-cache" in rules) == is_found


@pytest.mark.parametrize(("length", "is_found"), [(20, True), (200, False), (150, False)])
def test_batches_that_are_mostly_padding(kernel, length, is_found):
    notebook = Notebook(kernel, LANGUAGE_MODEL, PADDED.format(length))
    assert ("padding" in notebook.rules) == is_found
    assert not is_found or "90% are padding" in notebook.finding("padding")["message"]


def test_a_collection_in_a_loop(kernel):
    notebook = Notebook(kernel, MODEL, TRAIN + "    gc.collect()")
    assert notebook.finding("gc")["line"] == 5
    assert "gc" not in Notebook(kernel, MODEL, TRAIN).rules
    assert "gc" not in Notebook(kernel, MODEL, "time.sleep(0.1)\ngc.collect(0)").rules


def test_collections_that_python_starts(kernel, tmp_path):
    setup = "import gc\nkept = [[] for _ in range(300_000)]\nsweep = gc.collect"
    try:
        notebook = Notebook(kernel, setup, "for _ in range(4):\n    sweep()\n    time.sleep(0.02)")
        kernel.run(f"path = {str(tmp_path / 'p.nbprof')!r}; judged.save(path)")
        assert kernel.value("nbprof.load(path).to_dict()['findings']") == notebook.findings
        notebook.check_fix("gc", "line 2:\nimport gc\ngc.freeze()")
    finally:
        kernel.run("gc.unfreeze(); del kept")


@pytest.mark.parametrize(
    "body",
    [
        "t.mul_(0.9).add_(p, alpha=0.1)",
        "t.data.copy_(0.9 * t.data + (1 - 0.9) * p.data)",
        "t -= 0.1 * p.grad",
    ],
)
def test_a_loop_over_parameters_becomes_foreach_with_the_same_result(kernel, body):
    cell = f"""
        with torch.no_grad():
            for _ in range(5):
                for t, p in zip(teacher.parameters(), model.parameters()):
                    {body}
    """
    total = "sum(each.sum().item() for each in teacher.parameters())"
    notebook = Notebook(kernel, MODEL + DEEP, cell)
    before = kernel.value(total)
    notebook.check_fix("tensor-loop", "torch._foreach_")
    assert kernel.value(total) == pytest.approx(before, rel=1e-5)


@pytest.mark.parametrize(
    ("line", "is_found"),
    [
        ("kept = torch.cat([kept, part])", True),
        ("parts.append(part + 1)", False),
        ("joined = torch.cat([part, part])", False),
    ],
)
def test_a_tensor_that_grows_in_a_loop(kernel, line, is_found):
    setup = "kept = part = torch.ones(100_000); parts = []"
    rules = Notebook(kernel, setup, f"for _ in range(60):\n    {line}").rules
    assert ("growing-tensor" in rules) == is_found


@pytest.mark.parametrize(
    ("every", "setup_seconds", "is_found"),
    [(1, 0, True), (1, 2, True), (6, 0, False), (99, 0, False)],
)
def test_a_checkpoint_after_every_step(kernel, every, setup_seconds, is_found):
    cell = f"""
        __import__("time").sleep({setup_seconds})
        for index in range(1, 25):
            model(data).sum().backward()
            optimizer.step()
            if index % {every} == 0: torch.save(torch.ones(1 << 22), "checkpoint")
    """
    assert ("too-often" in Notebook(kernel, MODEL, cell).rules) == is_found


@pytest.mark.parametrize(("runs", "is_found"), [(4, True), (1, False)])
def test_a_line_that_loads_again_and_again(kernel, runs, is_found):
    setup = "import functools; load = functools.partial(time.sleep, 0.05)"
    notebook = Notebook(kernel, setup, f"for _ in range({runs}):\n    load()\n    x @ x")
    assert ("load that once" in notebook.finding("python-bound")["advice"]) == is_found


RIVAL = """
done = threading.Event()
def rival():
    while not done.is_set(): {}
thread = threading.Thread(target=rival); thread.start()
big = torch.ones(400, 400)
sys.setswitchinterval(0.02)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
@pytest.mark.parametrize(("work", "is_found"), [("sum(range(999))", True), ("done.wait()", False)])
def test_a_thread_that_holds_the_gil(kernel, work, is_found):
    cell = "try:\n    for _ in range(50): big @ big\nfinally: done.set(); thread.join()"
    notebook = Notebook(kernel, RIVAL.format(work), cell, "sys.setswitchinterval(0.005)")
    assert ("Another thread holds the GIL" in [f["title"] for f in notebook.findings]) == is_found


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux tells")
def test_processes_that_take_the_only_core(new_kernel):
    kernel = new_kernel(OMP_NUM_THREADS="1")
    setup = """
        import os, subprocess, torch
        big = torch.ones(300, 300)
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        spin = ["timeout", "60", "sh", "-c", "while :; do :; done"]
        rivals = [subprocess.Popen(spin) for _ in range(3)]
    """
    stop = "for each in rivals: each.terminate(); each.wait()"
    notebook = Notebook(kernel, setup, "for _ in range(300): big @ big", stop)
    assert notebook.finding("starved-host")["title"] == "The code waits for a CPU core"
    assert (
        "starved-host" not in Notebook(kernel, "", "big @ big; __import__('time').sleep(1)").rules
    )


def test_a_saved_file_has_the_fix_and_no_other_earlier_code(kernel, tmp_path):
    setup = MODEL + (
        "model.eval()\nloader = torch.utils.data.DataLoader(Slow(), 2)\n"
        "other = torch.utils.data.DataLoader(['private'])"
    )
    kernel.run(
        """
        class Slow(torch.utils.data.Dataset):
            def __len__(self): return 8
            def __getitem__(self, index): return time.sleep(0.03) or data[index]
        """
    )
    notebook = Notebook(kernel, setup, INFER.replace("data.split(32)", "loader"))
    assert "DataLoader(Slow(), 2, num_workers=" in notebook.finding("dataloader")["fix"]
    kernel.run(
        f"judged.save({str(tmp_path / 'p.json')!r}); back = "
        f"nbprof.load({str(tmp_path / 'p.json')!r})"
    )
    assert kernel.value("back.to_dict()['findings']") == notebook.findings
    statements = kernel.value("[s.text for s in back._analysis.fullest.trace.facts.statements]")
    assert statements == ["loader = torch.utils.data.DataLoader(Slow(), 2)"]
