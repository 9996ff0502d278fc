"""In each case, the suggested code must free what it promises, and the corrected cell run."""

import re

import pytest

from tests.gpu.conftest import gpu_count
from tests.support.kernel import Kernel, by_name
from tests.support.memory import MIB

pytestmark = pytest.mark.gpu

SET_UP = """
import gc, torch, torch._dynamo
from torch import nn
for index in range(torch.cuda.device_count()):
    whole = torch.cuda.get_device_properties(index).total_memory
    torch.cuda.set_per_process_memory_fraction((4 << 30) / whole, index)
def mib(count, device=0): return torch.empty(count << 20, dtype=torch.uint8, device=device)
def mlp(depth, width=1024):
    pairs = [(nn.Linear(width, width, device="cuda"), nn.ReLU()) for _ in range(depth)]
    return nn.Sequential(*[layer for pair in pairs for layer in pair])
"""

LOSSES = """
losses = []
for _ in range(1000):
    output = model(batch)
    loss = output.sum()
    losses.append(loss)
"""
TOTAL = """
total = 0
for _ in range(1000):
    loss = model(batch).sum()
    total += loss
"""
SECOND_GPU = """
def fill():
    try:
        return mib(2000, 1)
    except RuntimeError as error:
        raise ValueError("the stage failed") from error
fill()
"""
FRAGMENTED = """
keepsakes = []
large = [mib(256) for _ in range(13)]
del large
for _ in range(13):
    keepsakes.append((mib(250), mib(4)))
keepsakes = [small for _, small in keepsakes]
mib(1024)
"""


@pytest.fixture(scope="module")
def shared_kernel():
    if not gpu_count():
        pytest.skip("needs a CUDA build of PyTorch and a GPU")
    with Kernel(SIMGPU_MACHINE="new") as kernel:
        kernel.run("%load_ext nbprof\nimport nbprof")
        kernel.run(SET_UP)
        kernel.run("%%gpuprofile\nmib(1);")
        kernel.run(
            "%gpumemory --release\ngc.freeze()  # Searches skip all that is imported by now."
        )
        kernel.run("model, deep = mlp(2), mlp(80)")
        kernel.run("batch = torch.empty(1 << 14, 1024, device='cuda')")
        kernel.run("at_first = {*globals(), 'at_first'}")
        yield kernel


@pytest.fixture
def kernel(shared_kernel):
    yield shared_kernel
    shared_kernel.run("for name in {*globals()} - at_first: globals().pop(name)")
    shared_kernel.run("model.zero_grad(); deep.zero_grad()")
    shared_kernel.run("%gpumemory --release")


def run_out(kernel, code, magic="%%gpuprofile"):
    reply = kernel.run(f"{magic}\n{code.strip()}", expect_error=True)
    return reply, kernel.profile()


def suggested_code(reply):
    found = re.search(r"^This frees .*:\n((?:    .*\n)+)", reply.displays[0]["text/plain"], re.M)
    return [line.strip() for line in found[1].splitlines()] if found else []


def in_mib(pattern, text):
    found = re.search(rf"{pattern} (?:up to )?([\d.,]+) (.)iB", text)
    return float(found[1].replace(",", "")) * {"K": 1 / 1024, "M": 1, "G": 1024}[found[2]]


def follow_the_advice(kernel, reply, device=0, makes_room=True):
    assert ("makes room for that request" in reply.text) == makes_room
    before, code = kernel.value(f"torch.cuda.memory_allocated({device})"), suggested_code(reply)
    assert "freeing 0 B" not in kernel.run("\n".join(code)).text
    freed = before - kernel.value(f"torch.cuda.memory_allocated({device})")
    assert freed / MIB == pytest.approx(in_mib("This frees", reply.text), rel=0.02)
    if makes_room and "asking for up to" not in reply.text:
        kernel.run(f"mib({round(in_mib('asking for', reply.text))}, {device});")
    return " ".join(code)


@pytest.mark.parametrize(
    ("code", "name", "first"),
    [(LOSSES, "losses", "losses.clear()"), (TOTAL, "total", "total = total.detach()")],
    ids=["list", "sum"],
)
def test_kept_graphs_are_charged_to_the_variable(kernel, code, name, first):
    reply, profile = run_out(kernel, code)
    assert re.search(rf"of which 3\.\d+ GiB is in {name}\. Through autograd graphs", reply.text)
    assert "`.item()` or `.detach()`" in reply.text
    assert {finding["rule"] for finding in profile["findings"]} <= {"memory-pressure"}
    assert kernel.value("nbprof.memory().to_dict()['releasable_bytes']") <= 192 * MIB
    assert first in follow_the_advice(kernel, reply)
    loop = code[code.index("for ") :].replace("1000", "50")
    kernel.run(loop.replace("(loss)", "(loss.item())").replace("+= loss", "+= loss.item()"))


TRAINER = """
class Trainer:
    def __init__(self):
        self.model, self.optimizer = mlp(2), torch.optim.SGD(model.parameters(), momentum=0.9)
        self.history, self.total = {"loss": [], "rate": [0.1]}, 0
trainer = Trainer()
"""


@pytest.mark.parametrize(
    ("store", "keep", "statement"),
    [
        ("net.val_losses", ".append(net(batch).mean()", ".clear()"),
        ("net.val_losses", ".append(net(batch)[0, 0].detach()", ".clear()"),
        ("net[0].seen", ".append(net(batch).mean()", ".clear()"),
        ("trainer.history['loss']", ".append(trainer.model(batch).mean()", ".clear()"),
        ("trainer.total", " += (trainer.model(batch).mean()", ".detach_()"),
    ],
)
def test_only_the_store_inside_a_model_or_trainer_is_emptied(kernel, store, keep, statement):
    kernel.run(f"{TRAINER}\nnet = mlp(2)\nnet.val_losses, net[0].seen = [], []")
    reply, _ = run_out(kernel, f"for _ in range(100): {store}{keep})")
    store = store.replace("[0]", "._modules['0']")
    assert f"is in {store}." in reply.text
    assert "`.item()`" in reply.text
    assert follow_the_advice(kernel, reply) == f"{store}{statement} %gpumemory --release"
    kernel.run(f"for _ in range(100): {store}{keep}.item())")


@pytest.mark.parametrize("result", ["mean()", "detach()"])
def test_a_list_that_is_local_to_a_function_is_named(kernel, result):
    cell = f"""
def evaluate():
    losses = []
    for _ in range(100):
        losses.append(model(batch).{result})
evaluate()"""
    reply, _ = run_out(kernel, cell)
    assert "is in evaluate()'s local losses." in reply.text
    assert "`.item()`" in reply.text
    assert "smaller batch" not in reply.text
    assert follow_the_advice(kernel, reply) == "%gpumemory --release"
    kernel.run(cell.replace(result, "mean().item()"))


@pytest.mark.parametrize(
    "cell",
    ["deep({});", "loss = deep[:66]({}).sum()\nloss.backward(create_graph=True)"],
    ids=["forward", "backward"],
)
def test_a_batch_that_cannot_fit_costs_no_variable(kernel, cell):
    kernel.run("best_model, features = mlp(80), mib(500)")
    reply, _ = run_out(kernel, cell.format("batch"))
    assert "Use a smaller batch, or activation checkpointing" in reply.text
    assert "`torch.no_grad()`" in reply.text
    assert not any(name in " ".join(suggested_code(reply)) for name in ("best_model", "features"))
    assert "makes room" not in reply.text
    kernel.run("\n".join(suggested_code(reply)))
    kernel.run(cell.format("batch[:256]").replace("create_graph=True", ""))


def test_an_object_with_an_optimizer_is_not_deleted_for_its_graph(kernel):
    kernel.run(f"{TRAINER}\ntrainer.last = deep[:80](batch).sum().view(1)\ntrainer.model = None")
    assert "trainer keeps 2.50 GiB" in (reply := kernel.run("%gpumemory")).text
    assert suggested_code(reply) == []


def test_a_batch_that_fails_early_costs_no_variable(kernel):
    kernel.run("features, large = mib(2400), torch.empty(1 << 17, 1024, device='cuda')")
    reply, _ = run_out(kernel, "deep(large);")
    assert "smaller batch" in reply.text
    assert "features" not in " ".join(suggested_code(reply))


def test_too_large_a_batch_is_not_called_fragmentation(kernel):
    kernel.run("hog = mib(1024)\ndel hog\nfirst = mib(30)")
    cell = "model(torch.empty({}, 1024, device='cuda'));"
    reply, profile = run_out(kernel, cell.format(1 << 18))
    failure = profile["memory"][0]
    assert failure["largest_free_block_bytes"] > 900 * MIB
    assert "smaller batch" in reply.text
    assert "fragment" not in reply.text
    assert follow_the_advice(kernel, reply, makes_room=False) == "%gpumemory --release"
    kernel.run(cell.format(1 << 16))


def test_weights_go_only_if_nothing_else_helps_and_the_loss_is_named(kernel):
    kernel.run("best_model, features = mlp(700), mib(100)")
    reply, _ = run_out(kernel, "hog = mib(2000)")
    assert "loses the weights in best_model." in reply.text
    assert follow_the_advice(kernel, reply) == "del best_model %gpumemory --release"
    kernel.run("hog = mib(2000)")


def test_no_variable_is_taken_if_garbage_makes_room(kernel):
    kernel.run("features, cycle = mib(1500), [mib(1500)]\ncycle.append(cycle)\ngc.collect();")
    kernel.run("del cycle")
    reply, _ = run_out(kernel, "hog = mib(1500)")
    assert follow_the_advice(kernel, reply) == "%gpumemory --release"


@pytest.mark.parametrize(
    ("before", "cell"),
    [
        ("", "hog = mib(3000)\nmib(2000)"),
        ("hog = [mib(1500), mib(1500)]\nloader = iter(hog)", "next(loader)\nmib(2000)"),
        ("hog = first = [mib(3000)]", "first[0].shape\nhog = mib(2000)"),
        ("hog = deep[:80](batch)", "hog.shape\nmib(2000)"),
    ],
    ids=[
        "built by the cell",
        "inside what the cell uses",
        "under two names",
        "a graph that it uses",
    ],
)
def test_nothing_is_taken_that_the_cell_needs(kernel, before, cell):
    kernel.run(before)
    reply, _ = run_out(kernel, cell)
    assert "must need less" in reply.text
    assert suggested_code(reply) == []


def test_a_small_request_is_not_taken_for_its_segment(kernel):
    kernel.run("first = [torch.empty(1 << 18, device='cuda') for _ in range(16)]\nhog = []")
    kernel.run(
        """
        for size in (64 << 20, 10 << 20, 1 << 20, 4096):
            try:
                while True: hog.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
            except torch.OutOfMemoryError: pass
        """
    )
    cell = "len(hog), torch.empty(1024, device='cuda');"
    reply, _ = run_out(kernel, cell.replace("len(hog)", "len(hog), deep, model, batch"))
    assert "asking for up to 2.00 MiB" in reply.text
    assert follow_the_advice(kernel, reply) == "first.clear() %gpumemory --release"
    kernel.run(cell)


def test_a_gap_on_another_stream_makes_no_room(kernel):
    kernel.run(
        """
        with torch.cuda.stream(torch.cuda.Stream()):
            mib(3000)
            hog, first = mib(1500), mib(1500)
        """
    )
    reply, _ = run_out(kernel, "first, deep, mib(1200);")
    assert "makes room" not in reply.text
    assert suggested_code(reply) == []


def test_a_private_pool_is_not_counted_as_cache(kernel):
    kernel.run("pool = torch.cuda.MemPool()\nwith torch.cuda.use_mem_pool(pool): mib(600)")
    reply = kernel.run("%gpumemory")
    account = kernel.value("nbprof.memory().to_dict()['devices'][0]")
    assert account["private_bytes"] == 600 * MIB
    assert max(account["cached_bytes"], account["largest_free_block_bytes"]) < 100 * MIB
    assert "private pools" in reply.text
    reply, _ = run_out(kernel, "deep, mib(3300)")
    assert "had itself built" not in reply.text


def test_a_wrapped_failure_is_about_the_gpu_that_ran_out(kernel):
    if gpu_count() < 2:
        pytest.skip("needs two GPUs")
    kernel.run("first, hog = mib(3000), mib(2800, 1)")
    reply, _ = run_out(kernel, SECOND_GPU)
    report = " ".join(reply.displays[0]["text/plain"].split())
    assert "asking for 1.95 GiB on cuda:1" in report
    assert "is in hog" in report
    assert "cuda:0" not in report
    assert follow_the_advice(kernel, reply, device=1) == "del hog %gpumemory --release"


def test_planted_fragmentation_names_what_pins_the_segments(kernel):
    reply, profile = run_out(kernel, FRAGMENTED)
    (finding,) = [each for each in profile["findings"] if each["rule"] == "fragmentation"]
    assert "The largest free block is 250 MiB" in finding["message"]
    assert "keepsakes (13 tensors of 52.0 MiB in all" in finding["message"]
    assert "expandable_segments:True" in finding["advice"]
    assert "Segments" in reply.html
    assert follow_the_advice(kernel, reply).startswith("keepsakes.clear()")

    kernel.run("%env PYTORCH_ALLOC_CONF=expandable_segments:True")
    reply, _ = run_out(kernel, FRAGMENTED)
    kernel.run("%env PYTORCH_ALLOC_CONF=")
    assert "is fragmented" in reply.text
    assert "expandable" not in reply.text


def test_what_the_error_itself_freed_is_not_called_fragmentation(kernel):
    reply, _ = run_out(kernel, "torch.cat([mib(1500), mib(1500), mib(1500)])")
    assert "had itself built 2.93 GiB when it failed, and would fail again" in reply.text
    assert "PyTorch is limited to 4.00 GiB" in reply.text
    assert "fragmented" not in reply.text


@pytest.mark.parametrize(
    ("before", "cell", "advice"),
    [
        ("hog = mib(2200)", "hog = mib(2200)", "del hog"),
        ("hog = [mib(1100), mib(1100)]", "hog = [mib(1100), mib(1100)]", "hog.clear()"),
        ("hog = mib(1500)", "(lambda a=None: [a := mib(1200), mib(1200)])();", "del hog"),
        ("first, hog = mib(2000), mib(1000)", "first.shape\nmib(1200);", "del hog"),
        ("globals()['resnet-50'] = mib(3000)", "mib(1200);", "del globals()['resnet-50']"),
        ("first, hog = mlp(400), mib(1500)", "mib(1200);", "del hog"),
        ("hog = mlp(600)", "hog = mlp(600)", "del hog"),
        ("class Bank: items = [mib(3000)]", "Bank.items += [mib(1000)]", "Bank.items.clear()"),
    ],
)
def test_the_cell_runs_once_the_advice_is_followed(kernel, before, cell, advice):
    kernel.run(before)
    kernel.run(cell, expect_error=True)
    assert follow_the_advice(kernel, kernel.run("%gpumemory")) == f"{advice} %gpumemory --release"
    kernel.run(cell)


SGD = "opt = torch.optim.SGD(net.parameters())"
BANK = "bank, scratch = mib(1500), mib(1000)\n"
READER = "class Reader(nn.Module):\n    def forward(self): return [bank[0] for _ in 'a']\n"
NET = "net, scratch = mlp(250), mib(900)\n"


@pytest.mark.parametrize(
    ("before", "cell", "taken"),
    [
        (f"net, data = mlp(450), mib(900)\n{SGD}", f"net = mlp(450)\n{SGD}", "net opt"),
        (BANK, "hog = mib(1500)\nif hog is None: bank = 0", "scratch"),
        (BANK, "hog = mib(1500)\nbank = bank[:1]", "scratch"),
        (f"{BANK}def size(): return len(bank)", "size()\nbank = mib(1500)", "scratch"),
        (f"{BANK}def f(): return g()\ndef g(): return bank[0]", "hog = mib(1500)\nf();", "scratch"),
        (f"{BANK}{READER}net = nn.ModuleList([Reader()])", "hog = mib(1500)\nnet[0]();", "scratch"),
        (f"{BANK}def f(): return scratch", "hog = mib(1500)", "bank"),
        (f"{NET}best = [p.detach().clone() for p in net.parameters()]", "mib(900);", "scratch"),
        ("best, scratch = {'0.weight': mib(1500)}, mib(1000)", "mib(1500);", "scratch"),
    ],
    ids=[
        "replaced together",
        "perhaps replaced",
        "read as it is replaced",
        "read before it is replaced",
        "read by a function",
        "read by a nested model",
        "read by a function that is not called",
        "a copy of weights",
        "a checkpoint",
    ],
)
def test_only_what_can_be_spared_is_taken(kernel, before, cell, taken):
    kernel.run(before)
    reply, _ = run_out(kernel, cell)
    code = " ".join(f"del {name}" for name in taken.split())
    assert follow_the_advice(kernel, reply) == f"{code} %gpumemory --release"
    assert "optimizer again" not in reply.text
    kernel.run(cell)


def test_an_optimizer_with_half_its_state_must_be_made_again(kernel):
    make = "opt = torch.optim.Adam(net.parameters(), foreach=False)"
    kernel.run(f"net, scratch = mlp(8, 4096), mib(1700)\n{make}")
    cell = "opt.zero_grad()\nnet(torch.empty(8, 4096, device='cuda')).sum().backward()\nopt.step()"
    reply, _ = run_out(kernel, cell)
    assert "Make the optimizer again before you rerun" in reply.text
    kernel.run("\n".join([*suggested_code(reply), make, cell]))


@pytest.mark.parametrize("cell", ["mib(4000)", FRAGMENTED], ids=["full", "fragmented"])
def test_a_saved_profile_names_only_the_holders_that_it_shows(kernel, cell, tmp_path):
    kernel.run("cache = {'SECRET': [mib(20), mib(20)]}")
    reply, _ = run_out(kernel, cell, "%%gpuprofile --memory")
    assert "cache['SECRET']" in reply.displays[0]["text/plain"]
    path = str(tmp_path / "saved.nbprof")
    kernel.run(f"live = nbprof.last()\nlive.save({path!r})\nsaved = nbprof.load({path!r})")
    assert kernel.value("str(saved)") == kernel.value("str(live)")
    segments = kernel.value("repr(saved._analysis.recording.processes[0].trace.memory.segments)")
    assert "SECRET" not in segments
    assert ("keepsakes" in segments) == (cell == FRAGMENTED)


def test_the_magic_gives_the_same_help_after_a_cell_that_was_not_profiled(kernel):
    kernel.run(LOSSES, expect_error=True)
    assert follow_the_advice(kernel, kernel.run("%gpumemory")).startswith("losses.clear()")


def test_release_spares_outputs_that_hold_only_host_memory(kernel):
    on_host = kernel.run("torch.ones(3)").count
    kernel.run("%gpumemory --release")
    assert kernel.value(f"{on_host} in Out")


def test_the_peak_of_an_mlp_with_adam_follows_the_arithmetic(kernel):
    kernel.run(
        """
        def train(rows, width):
            net, x = mlp(4, width), torch.empty(rows, width, device="cuda")
            adam = torch.optim.Adam(net.parameters())
            for _ in range(3):
                adam.zero_grad()
                net(x).sum().backward()
                adam.step()
        older = sum(p.nbytes for m in (model, deep) for p in m.parameters())
        """
    )
    older = kernel.value("older")

    def peak(rows, width):
        reply = kernel.run(f"%%gpuprofile --memory\ntrain({rows}, {width})")
        row = by_name(r | {"name": r["device"]} for r in kernel.profile()["memory"])["cuda:0"]
        assert sum(row["peak_by_category"].values()) == row["peak_allocated_bytes"]
        return row["peak_by_category"], 4 * 4 * (width + 1) * width, reply.text

    parts, weights, text = peak(8, 4096)
    expected = {"weights": older + weights, "gradients": weights, "optimizer": 2 * weights}
    assert {name: parts[name] for name in expected} == pytest.approx(expected, rel=0.01)
    assert parts["activations"] < MIB

    parts, weights, text = peak(1 << 16, 1024)
    # The peak is in the last layer's backward pass, once its ReLU has freed one of four outputs.
    expected = {"weights": older + weights, "optimizer": 2 * weights, "activations": 3 * 256 * MIB}
    assert {name: parts[name] for name in expected} == pytest.approx(expected, rel=0.01)
    assert "torch.utils.checkpoint" in text


def test_outputs_that_pile_up_in_evaluation_are_named(kernel):
    reply = kernel.run(
        """
        %%gpuprofile --memory
        with torch.no_grad():
            output = [model(batch) for _ in range(20)]
        """
    )
    assert "At the peak: outputs of earlier batches 1.19 GiB" in reply.text
    assert "`.cpu()`" in reply.text
    kernel.run("del output")  # It is as large as the next peak.
    reply = kernel.run(
        """
        %%gpuprofile --memory
        output = batch[:0]
        for _ in range(10):
            with torch.no_grad():
                loss = model(batch)
            output = torch.cat([output, loss])
        """
    )
    assert "`.cpu()`" in reply.text
    assert "eval_accumulation_steps" not in reply.text  # There is no Trainer.
    assert "with their autograd graphs" not in reply.text


def test_the_copies_that_autocast_makes_of_the_weights_are_not_activations(kernel):
    kernel.run(
        """
        %%gpuprofile --memory
        with torch.autocast("cuda"):
            loss = deep(batch[:8]).sum()
        """
    )
    (row,) = kernel.value("nbprof.last().memory.query('device == \"cuda:0\"').to_dict('records')")
    assert row["peak_by_category"]["activations"] < 2 * MIB
    copies = kernel.value("nbprof.last().peak_tensors.groupby('use').bytes.sum().to_dict()")
    assert copies["half-precision copies of the weights"] == 80 * 1025 * 1024 * 2


def test_a_model_that_is_built_again_is_not_told_to_shrink(kernel):
    kernel.run("net = mlp(200)")
    reply = kernel.run("%%gpuprofile --memory\nnet = mlp(200)")
    assert "an earlier model that the code replaced 801 MiB" in reply.text
    assert "half precision" not in reply.text


def test_a_gpu_that_allocates_nothing_has_a_known_peak(kernel):
    if gpu_count() < 2:
        pytest.skip("needs two GPUs")
    kernel.run("mib(100, 1)\nfirst = mib(10, 1)")
    reply = kernel.run("%%gpuprofile --memory\nmib(10);")
    rows = {row["device"]: row for row in kernel.profile()["memory"]}
    assert rows["cuda:1"]["peak_allocated_bytes"] == 10 * MIB
    assert "`--memory`" not in reply.text
