"""Phases, generation and library code, in loops written by hand."""

import pytest

from tests.support.kernel import by_name

SETUP = """
import sched
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader
class Blocks(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.first, self.block = nn.Linear(8, 8), nn.Sequential(nn.Linear(8, 8), nn.Tanh())
        self.reentrant = reentrant
    def forward(self, x):
        return checkpoint(self.block, self.first(x), use_reentrant=self.reentrant).sum()
speaker = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 50))
def follow_a_schedule():
    schedule = sched.scheduler()
    schedule.enter(0.3, 0, int)
    x + 1
    schedule.run()
    x + 1
"""


@pytest.fixture
def kernel(kernel):
    kernel.run(SETUP)
    return kernel


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpointed_block_gets_its_recomputation_and_its_backward(kernel, reentrant):
    kernel.run(f"model = Blocks({reentrant})")
    kernel.run("%%gpuprofile p\nfor _ in range(4): model(x).backward()")
    modules = by_name(kernel.profile()["modules"])
    assert modules["model.block.0 (Linear)"]["backward_cpu_ns"] > 0
    for module in (each for each in modules.values() if each["parent"]):
        for time in ("cpu_ns", "backward_cpu_ns"):
            assert module[time] <= modules[module["parent"]][time]
    products = "p.events.query('name == \"aten::addmm\"').phase.value_counts().to_dict()"
    assert kernel.value(products) == {"forward": 8, "recompute": 4}


def test_each_operator_has_its_step_phase_and_annotation(kernel):
    kernel.run(
        """
        %%gpuprofile p
        model = nn.Linear(8, 8)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(6):
            with nbprof.annotate("loss"):
                loss = model(x).sigmoid().sum()
            loss.backward()
            optimizer.step()
            if step == 3:
                with torch.no_grad():
                    for batch in DataLoader(x, 2): model(batch)
        """
    )

    def values(operator, column):
        return kernel.value(f"p.events.query('name == \"aten::{operator}\"').{column}.tolist()")

    assert values("sigmoid", "step") == list(range(6))
    assert values("sigmoid", "annotation") == ["loss"] * 6
    assert values("sigmoid", "phase") == ["forward"] * 6  # Though it is in no module.
    assert values("linear", "phase") == ["forward"] * 4 + ["evaluation"] * 4 + ["forward"] * 2
    profile = kernel.profile()
    assert by_name(profile["annotations"])["loss"]["count"] == 6
    assert sum(phase["wall_ns"] for phase in profile["phases"]) == profile["traced_ns"]
    lists = [key for key, value in profile.items() if isinstance(value, list)]
    for key in set(lists) - {"findings", "notes"}:
        assert kernel.value(f"p.{key}.shape[0]") == len(profile[key])


@pytest.mark.parametrize(
    ("next_input", "kinds"),
    [("torch.cat([text, token], 1)", ["prefill"] + ["decode"] * 7), ("text", None)],
    ids=["generation", "classification"],
)
def test_generation_is_known_by_its_pattern(kernel, next_input, kinds):
    kernel.run(
        f"""
        %%gpuprofile
        text = torch.arange(20)[None]
        with torch.no_grad():
            for _ in range(8):
                token = speaker(text)[:, -1:].argmax(-1)
                text = {next_input}
        """
    )
    profile = kernel.profile()
    assert len(profile["steps"]) == 8
    if kinds:
        assert [step["kind"] for step in profile["steps"]] == kinds
    assert (profile["inference"] or {}).get("tokens") == (kinds and 8)


def test_each_option_leads_one_level_further_into_a_library(kernel):
    def finding(options):
        kernel.run(f"%%gpuprofile {options}\nfollow_a_schedule()")
        return next(f for f in kernel.profile()["findings"] if f["rule"] == "python-bound")

    assert "record with `--stack`" in finding("")["advice"]
    assert finding("--include sched")["file"].endswith("sched.py")
    with_stacks = finding("--stack")
    assert "run (sched.py" in with_stacks["message"]
    assert "record with `--include sched`" in with_stacks["advice"]
    assert kernel.profile()["functions"][0]["name"] == "run"
    assert not any("sched" in line["file"] for line in kernel.profile()["lines"])


def test_attention_that_falls_back_is_not_told_to_use_what_it_uses(kernel):
    kernel.run(
        """
        %%gpuprofile
        q = torch.ones(1, 4, 256, 16)
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            for _ in range(20): nn.functional.scaled_dot_product_attention(q, q, q)
        """
    )
    finding = next(f for f in kernel.profile()["findings"] if f["rule"] == "unfused-attention")
    assert "fell back" in finding["advice"]


def test_batches_that_are_sorted_by_size_are_not_warm_up(kernel):
    kernel.run("model, rows = nn.Linear(512, 512), torch.ones(4096, 512)")
    kernel.run("%%gpuprofile\nfor size in [4096] * 3 + [256] * 5: model(rows[:size])")
    assert [step["steady"] for step in kernel.profile()["steps"]] == [True] * 8


def test_a_module_that_is_also_called_alone_does_not_exceed_its_parent(kernel):
    kernel.run("%%gpuprofile\nspeaker(torch.arange(4))\nfor _ in range(500): speaker[1](x)")
    modules = by_name(kernel.profile()["modules"])
    assert modules["speaker.0 (Embedding)"]["parent"] == "speaker (Sequential)"
    assert modules["speaker.1 (Linear)"]["parent"] is None


def test_an_annotation_is_only_an_annotation_whatever_its_name(kernel):
    kernel.run(
        """
        %%gpuprofile p
        model = nn.Linear(8, 8)
        for name in "Evaluating", "Generating", "Optimizer.step#x":
            with nbprof.annotate(name):
                model(x).sum().backward()
        """
    )
    assert set(kernel.value("p.phases.name.tolist()")) == {"forward", "backward", "other"}
    assert kernel.value("len(p.steps)") == 0
    report = kernel.value("str(p)")
    for name in "Evaluating", "Generating", "Optimizer.step#x":
        assert name in report
