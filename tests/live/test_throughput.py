"""Samples, tokens and padding, read from real DataLoaders and models with no edit."""

import pytest

SETUP = """
from collections import UserDict
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import BatchSampler, DataLoader, IterableDataset
rows = [torch.ones(3 + i) for i in range(10)]
class Stream(IterableDataset):
    def __init__(self, items): self.items = items
    def __iter__(self): return iter(self.items)
def encode(rows):
    ids = pad_sequence(rows, batch_first=True).long()
    return UserDict(input_ids=ids, attention_mask=ids.clone())
class Encoder(nn.Module):
    def forward(self, input_ids, attention_mask=None): return input_ids.neg()
def one_ahead(loader):
    batches = iter(loader)
    current = next(batches)
    for following in batches:
        yield current
        current = following
    yield current
net = nn.Linear(8, 8); optimizer = torch.optim.SGD(net.parameters(), 0.01)
def update(): net(x).sum().backward(); optimizer.step()
"""


@pytest.fixture
def run(kernel):
    kernel.run(SETUP)

    def run(code, options=""):
        kernel.run(f"%%gpuprofile --quiet {options}\n{code}")
        return kernel.profile()

    return run


def column(profile, name="samples"):
    return [step[name] for step in profile["steps"]]


@pytest.mark.parametrize(
    ("loader", "samples"),
    [
        ("DataLoader([(x, 1)] * 10, 4)", [4, 4, 2]),
        ("DataLoader([{'a': x}] * 10, 4)", [4, 4, 2]),
        ("DataLoader(rows, 4, collate_fn=pad_sequence)", [4, 4, 2]),
        ("DataLoader(rows, 4, collate_fn=pad_sequence, num_workers=2)", [4, 4, 2]),
        ("DataLoader(rows, 4, collate_fn=torch.cat)", [4, 4, 2]),
        ("DataLoader(rows, 4, collate_fn=list)", [4, 4, 2]),
        ("DataLoader(['text'] * 10, 4)", [4, 4, 2]),
        ("DataLoader(rows, batch_sampler=[[0], [1, 2, 3], [4, 5]], collate_fn=list)", [1, 3, 2]),
        ("DataLoader(x, None, sampler=BatchSampler(range(8), 3, False))", [3, 3, 2]),
        ("one_ahead(DataLoader(rows, 4, collate_fn=list))", [4, 4, 2]),
        ("DataLoader(Stream([x] * 10), 4)", [4, 4, 2]),
        ("DataLoader(Stream(rows), 4, collate_fn=encode)", [4, 4, 2]),
        ("DataLoader(Stream(rows), 4, collate_fn=pad_sequence)", [None] * 3),
        ("DataLoader([x] * 3, batch_size=None)", [None] * 3),
        ("zip(DataLoader([x] * 10, 4), DataLoader([x] * 10, 4))", [None] * 3),
        ("range(3)", [None] * 3),
    ],
)
def test_samples_whatever_the_layout_of_a_batch(run, loader, samples):
    profile = run(f"for batch in {loader}: update()")
    assert column(profile) == samples
    assert (profile["throughput"]["samples_per_second"] is None) == (samples[0] is None)


def test_the_rate_is_that_of_the_steady_steps(kernel, run):
    profile = run(
        "for i, _ in enumerate(DataLoader([x] * 24, 4)): update(); time.sleep(0.3 * (not i))"
    )
    steady = [step for step in profile["steps"] if step["steady"]]
    assert len(steady) < 6
    rate = 4e9 * len(steady) / sum(step["elapsed_ns"] for step in steady)
    assert profile["throughput"] == {
        "samples_per_second": pytest.approx(rate),
        "tokens_per_second": None,
        "batch_size": 4,
        "padding_share": None,
    }
    assert kernel.value("str(nbprof.last())").splitlines()[1].endswith(" samples/s")


def test_accumulated_batches_add_up_and_other_loaders_do_not_count(run):
    profile = run(
        "train = DataLoader([x] * 12, 2)\n"
        "next(iter(train))\n"
        "for epoch in range(2):\n"
        "    for i, batch in enumerate(train):\n"
        "        net(x).sum().backward()\n"
        "        if i % 2: optimizer.step()\n"
        "    for batch in DataLoader([x] * 50, 25): net(x)"
    )
    assert column(profile) == [4] * 6
    assert profile["throughput"]["batch_size"] == 2


def test_indices_that_workers_drew_before_tracing_began(run):
    loop = "for batch in DataLoader(rows, 3, collate_fn=list, num_workers=2): update()"
    assert column(run(loop, "--skip 1")) == [3, 3, 1]


@pytest.mark.parametrize(
    "loop",
    [
        "for batch in DataLoader(rows[:4] * 3, 4, collate_fn=encode): update()",
        "for _ in range(3): encoder(**batch)",
        "for _ in range(3): encoder(**{k: v.T.contiguous().T for k, v in batch.items()})",
    ],
)
def test_tokens_and_padding(kernel, run, loop):
    kernel.run("encoder, batch = Encoder(), encode(rows[:4])")
    profile = run(loop)
    assert (column(profile), column(profile, "tokens")) == ([4] * 3, [24] * 3)
    assert profile["throughput"]["padding_share"] == 0.25


def test_reading_a_batch_adds_no_operator_and_keeps_nothing(kernel, run):
    kernel.run("import weakref\nencoder, batch = Encoder(), encode(rows[:4])")
    ours = run("for _ in range(3): encoder(**batch)")
    kernel.run("with torch.profiler.profile() as peer:\n    for _ in range(3): encoder(**batch)")
    theirs = kernel.value("{each.key: each.count for each in peer.key_averages()}")
    assert {each["name"]: each["count"] for each in ours["operators"]} == theirs
    kernel.run(
        "batch['attention_mask'].resize_(10_000)\nmask = weakref.ref(batch.pop('attention_mask'))"
    )
    assert kernel.value("mask() is None")


def test_a_mask_that_cannot_be_read_gives_no_padding(kernel, run):
    kernel.run("encoder, ids = Encoder(), torch.ones(4, 6)")
    profile = run("for _ in range(3): encoder(input_ids=ids, attention_mask=ids.to('meta'))")
    assert column(profile, "tokens") == [24] * 3
    assert profile["throughput"]["padding_share"] is None


@pytest.mark.parametrize(("mark", "samples"), [("samples=7", [7] * 3), ("", [4, 4, 2])])
def test_a_count_given_to_step_wins(run, mark, samples):
    profile = run(f"for batch in DataLoader([x] * 10, 4): update(); nbprof.step({mark})")
    assert column(profile) == samples


def test_a_saved_file_keeps_the_counts(kernel, run):
    profile = run("for batch in DataLoader(rows, 4, collate_fn=encode): update()")
    kernel.run("nbprof.last().save('counts.nbprof')")
    assert (
        kernel.value("nbprof.load('counts.nbprof').to_dict()['throughput']")
        == profile["throughput"]
    )
