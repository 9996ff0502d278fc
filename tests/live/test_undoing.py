"""`%%gputry` puts everything back, touches no file, and refuses what it cannot undo."""

import pytest

from tests.live.test_trying import SETUP, TRAIN
from tests.support.trials import HELPERS, QUICK, check_no_trace_is_left, refusal, tried

pytestmark = pytest.mark.long

BUSY_SETUP = (
    SETUP
    + """
import collections, copy, logging, types, pandas as pd
average = copy.deepcopy(model).requires_grad_(False)
schedule = torch.optim.lr_scheduler.StepLR(opt, 2)
scaler = torch.amp.GradScaler("cpu", growth_interval=2)
class Meter:
    __slots__ = ("total",)
    calls = 0
    def add(self, value, seen=[]):
        self.total = getattr(self, "total", 0) + value
        Meter.calls += 1
        seen.append(value)
def counter():
    count = 0
    def count_up():
        nonlocal count
        global ticks
        ticks, count = ticks + 1, count + 1
        return count
    return count_up
meter, tick, ticks, rng, total = Meter(), counter(), 0, np.random.default_rng(0), torch.zeros(())
log = types.SimpleNamespace(
    losses=[], recent=collections.deque(maxlen=3), raw=bytearray(), counts=np.zeros(4), seen=set(),
    table=pd.DataFrame({"loss": [0.0]}), by_step=collections.OrderedDict(),
)
lazy = nn.LazyLinear(2)
"""
)
BUSY_CELL = """
from tqdm import tqdm
for x, y in tqdm(loader, disable=len(log.losses) > 999, file=sys.stdout):
    try:
        loss = nn.functional.cross_entropy(model(x + rng.random() * np.random.rand()), y)
        scaler.scale(loss * random.uniform(0.9, 1)).backward()
        scaler.step(opt)
    except Exception:
        continue
    scaler.update(), schedule.step(), opt.zero_grad()
    for old, new in zip(average.parameters(), model.parameters()):
        old.data.lerp_(new.data, 0.1)
    total += lazy(x).sum()
    meter.add(loss.item())
    log.losses.append(loss.item()), log.recent.append(tick()), log.raw.append(1)
    log.seen.add(ticks)
    log.counts[y[0]] += 1
    log.by_step[ticks] = log.table.loc[len(log.table)] = loss.item()
    torch.save(model.state_dict(), "model.pt")
model.eval()
"""
BUSY_STATE = """
    model.state_dict(), average.state_dict(), opt.state_dict(), schedule.state_dict(),
    model.training, scaler.state_dict(), Meter.calls, getattr(meter, "total", 0), ticks,
    Meter.add.__defaults__, tick.__closure__[0].cell_contents, rng.bit_generator.state, total,
    total.requires_grad, repr(vars(log)), type(lazy).__name__, [p.grad for p in model.parameters()]
"""
STATE = "[digest(model.state_dict(), opt.state_dict()), files(), patches()]"


@pytest.fixture
def kernel(kernel, tmp_path):
    kernel.run(f"{HELPERS}{SETUP}\nhome = os.getcwd(); os.chdir({str(tmp_path)!r})")
    (tmp_path / "mine.txt").write_text("precious")
    yield kernel
    kernel.run("os.chdir(home)")


def test_a_real_run_after_the_trials_ends_bit_for_bit_like_one_without(kernel):
    options = "--amp --fused --workers 1 --batch 16"
    check_no_trace_is_left(kernel, BUSY_SETUP, BUSY_CELL, options, BUSY_STATE)


def test_objects_and_addresses_stay_and_new_variables_go(kernel):
    kernel.run(TRAIN)
    same = "[id(model), id(loss), [(p.data_ptr(), p.grad.data_ptr()) for p in model.parameters()]]"
    before = kernel.value(same)
    cell = SETUP.replace("seed()", "model.double(); novel = os.environ['NOVEL'] = '1'") + TRAIN
    assert tried(kernel, f"--fused {QUICK}", cell)[1]["fused"]["rounds"]
    assert kernel.value(same) == before
    assert kernel.value("['novel' in globals(), 'NOVEL' in os.environ]") == [False, False]


def test_persistent_workers_of_the_users_are_left_as_they_are(kernel):
    noisy = "collate_fn=lambda rows: (torch.randn(8, 8), torch.zeros(8).long())"
    setup = SETUP.replace("shuffle=True", f"num_workers=1, persistent_workers=True, {noisy}")
    check_no_trace_is_left(kernel, setup, TRAIN, "--fused", "model.state_dict()")
    kernel.run("del loader")


def test_variables_of_the_users_own_module_are_put_back(kernel, tmp_path):
    (tmp_path / "helper.py").write_text(
        "n, seen = 0, []\ndef note():\n  global n; n += 1; seen.append(n)"
    )
    kernel.run("sys.path.append(os.getcwd()); import helper; sys.path.pop()")
    tried(kernel, f"--fused {QUICK}", TRAIN + "    helper.note()")
    assert kernel.value("[helper.n, helper.seen]") == [0, []]


def test_state_that_escapes_is_reported_with_no_verdict(kernel):
    cell = TRAIN.replace(
        "model(x)",
        "model(x.roll(1, 1) * len(sys.modules['os'].__dict__.setdefault('leak', [])) + x)",
    )
    reply, variants = tried(kernel, "--fused --steps 3", cell + "    os.leak.append(0)")
    kernel.run("del os.leak")
    assert "some state escaped" in reply.text
    assert (variants["fused"]["verdict"], kernel.value("t.best")) == (None, None)


def test_known_writers_are_skipped_and_listed(kernel, tmp_path):
    kernel.run("import logging; from torch import save")
    before = kernel.value(f"[{STATE}, repr(logging.root.handlers)]")
    cell = (
        "os.makedirs('runs/a'); logging.basicConfig(filename='runs/a/log', force=False)"
        + TRAIN
        + """
    torch.save(x, "mine.txt"); save(x, "early.pt"); np.savez("runs/a/x", x.numpy())
    with open("mine.txt", "a") as file: file.write("more")
    pathlib.Path("mine.txt").write_text("gone"); logging.error("loud"); display(loss)
    import tempfile
    with tempfile.TemporaryDirectory() as folder: os.close(os.open(f"{folder}/a", os.O_CREAT))
"""
    )
    reply, variants = tried(kernel, f"--fused {QUICK}", cell)
    assert variants["fused"]["rounds"], reply.text
    assert kernel.value(f"[{STATE}, repr(logging.root.handlers)]") == before
    assert {"`mine.txt`", "`early.pt`", "`runs/a/x.npz`"} <= {
        *kernel.value("t.to_dict()['skipped']")
    }
    assert "Skipped" in reply.text
    assert "tensor(" not in reply.text


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("os.remove('mine.txt')", "would delete `mine.txt`"),
        ("__import__('shutil').rmtree('.')", "would delete"),
        ("open('new', 'w').close(); os.replace('new', 'mine.txt')", "would move"),
        ("open('mine.txt', 'r+').write('x')", "would write to `mine.txt`"),
        ("__import__('sqlite3').connect('new.db')", "would open the database"),
        ("os.system('touch new')", "would start a process"),
        ("multiprocessing.Process(target=os.mkdir, args=['new']).start()", "would start a process"),
        ("__import__('socket').socket(1).connect('no-such.socket')", "would use the network"),
        ("torch.save(x, 'mine.txt'); torch.load('mine.txt')", "reads a file that it has written"),
    ],
)
def test_anything_else_is_refused_on_its_line_even_if_caught(kernel, line, words):
    before = kernel.value(STATE)
    reason = refusal(kernel, f"{TRAIN}    try: {line}\n    except: pass")
    assert words in reason
    assert "line 8 (`try: " in reason
    assert kernel.value(STATE) == before


def test_missing_a_skipped_file_is_not_the_cells_fault(kernel):
    assert "has written" in refusal(kernel, f"{TRAIN}    torch.save(x, 'a'); os.stat('a')")


def test_a_worker_is_guarded_too(kernel):
    kernel.run(
        "loader = DataLoader(data, num_workers=1, collate_fn=lambda _: os.remove('mine.txt'))"
    )
    assert "would delete `mine.txt`" in refusal(kernel, TRAIN)
    assert "mine.txt" in kernel.value("files()")


@pytest.mark.parametrize(
    ("setup", "line", "words"),
    [
        ("pass", "!touch new", "Line 8 is a magic or a shell command"),
        ("pass", "await asyncio.sleep(0)", "`await`"),
        ("log = open('new', 'w')", "log.write('x')", "`log` is or holds a file"),
        (
            "rows = {'a': (n for n in range(99))}",
            "next(rows['a'])",
            "`rows` is or holds an iterator",
        ),
        ("mapped = np.memmap('mine.txt')", "mapped[0] = 0", "`mapped` is or holds a file"),
        ("pass", "wandb.log({})", "uses `wandb`"),
        ("model.hf_quantizer = True", "pass", "quantised"),
    ],
)
def test_what_cannot_be_undone_is_refused_before_running(kernel, setup, line, words):
    kernel.run(f"{setup}\nos.ran = False")
    assert words in refusal(kernel, f"{TRAIN}    {line}\n    os.ran = True")
    assert not kernel.value("os.__dict__.pop('ran')")


def test_an_earlier_iterator_is_refused_unless_the_cell_makes_its_own(kernel):
    kernel.run("it = iter(DataLoader(data, 8))")
    cell = TRAIN.replace("for x, y in loader:", "for _ in range(9):\n    x, y = next(it)")
    assert "`it` is or holds an iterator" in refusal(kernel, cell)
    kernel.run("os.it = it")
    assert "made earlier" in refusal(kernel, cell.replace("next(it)", "next(os.it)"))
    assert tried(kernel, f"--fused {QUICK}", f"it = iter(loader){cell}")[1]["fused"]["rounds"]
    assert kernel.value("next(os.__dict__.pop('it'))[0].equal(data.tensors[0][:8])")


def test_a_copy_that_would_not_fit_is_refused(kernel):
    kernel.run("huge = torch.empty(2**28); from unittest import mock")
    kernel.run(
        "from nbprof.experiments.trying.state import snapshot\n"
        "low = mock.patch.object(snapshot, 'free_host_bytes', lambda: 2**30)"
    )
    kernel.run("low.start()")
    try:
        assert "1.00 GiB of the host's memory" in refusal(kernel, TRAIN + "    huge[0] = 0")
        assert tried(kernel, f"--fused {QUICK}", TRAIN)[1]["fused"]["rounds"]
    finally:
        kernel.run("low.stop(); del huge")


def test_a_bare_except_in_an_endless_loop_cannot_keep_a_run_going(kernel):
    cell = """
        while True:
            try: model(torch.ones(2, 8)).sum().backward(); opt.step()
            except: pass
    """
    before = kernel.value(STATE)
    assert tried(kernel, f"--fused {QUICK}", cell)[1]["fused"]["rounds"]
    assert kernel.value(STATE) == before


def test_a_thread_that_the_cell_starts_is_guarded_to_its_end(kernel):
    late = "lambda: (time.sleep(0.05), open('mine.txt', 'w').close())"
    before = kernel.value(STATE)
    tried(kernel, f"--fused {QUICK}", f"threading.Thread(target={late}).start(){TRAIN}")
    kernel.run("time.sleep(0.1)")
    assert kernel.value(STATE) == before
