"""Editing the user's statements, what each card can do, and where a busy GPU's time goes."""

import pytest

from nbprof.analysis.findings.card import Card
from nbprof.analysis.findings.fixes.edits import Parsed, as_code, not_blocking
from nbprof.analysis.findings.fixes.foreach import as_foreach
from nbprof.model.facts import Facts, ModelFacts, Statement
from tests.support.traces import Job
from tests.unit.test_thresholds import compute, launches, loop, taking


def parsed(text):
    return Parsed(Statement("In[1]", 3, text))


@pytest.mark.parametrize(
    ("text", "edited"),
    [
        ("f()", "f(n=2)"),
        ("f(data, 1)", "f(data, 2)"),
        ("    x = f('é', n=(1))  # Ours.", "x = f('é', n=(2))  # Ours."),
        ("f((a + b))", "f((a + b), n=2)"),
        ("f(\n    a,\n)", "f(\n    a, n=2,\n)"),
        ("f(a,  # Why (so).\n)", "f(a, n=2,  # Why (so).\n)"),
        ("for x in f(a):", "for x in f(a, n=2):"),
        ("f(each for each in a)", None),
        ("f(a, **settings)", None),
        ("f(*both)", None),
        ("f(a, n=2)", None),
        ("f(a, token='hf_abc')", None),
        ("%time f(a)", None),
    ],
)
def test_an_argument_is_set_and_the_rest_stays_as_typed(text, edited):
    statement = parsed(text)
    fix = statement.with_arguments(statement.calls("f"), {"n": "2"}, ("data", "n"))
    assert [edit.code for edit in fix] == [edited] * bool(edited)


def test_a_fix_says_which_lines_it_replaces():
    fix = parsed("y = f(\n    x)").within("with g():")
    assert as_code(fix) == "# In place of In[1] lines 3 to 4:\nwith g():\n    y = f(\n        x)"


@pytest.mark.parametrize("text", ["y = x.to('cpu')", "y = x.cuda().cpu()", "y = f(x)"])
def test_a_copy_to_the_host_is_never_made_asynchronous(text):
    assert not_blocking(parsed(text)) == ()


@pytest.mark.parametrize(
    "body",
    [
        "total += p.norm()",
        "p.add_(torch.randn_like(p))",
        "if p.grad is not None: p -= p.grad",
        "p.copy_(0.9 * p + 0.2 * p.grad)",
        "p.mul_(2); print(p)",
    ],
)
def test_a_loop_that_foreach_cannot_express_is_left_alone(body):
    assert as_foreach(parsed(f"for p in model.parameters():\n    {body}")) == ()


@pytest.mark.parametrize(
    ("name", "capability", "abilities"),
    [
        ("Tesla P100-PCIE-16GB", (6, 0), "emulates_bfloat16 is_too_old_for_triton"),
        ("Tesla T4", (7, 5), "has_tensor_cores emulates_bfloat16 is_slow_at_float64"),
        ("NVIDIA GeForce GTX 1650", (7, 5), "emulates_bfloat16 is_slow_at_float64"),
        ("NVIDIA A100", (8, 0), "has_tensor_cores has_tf32"),
        ("NVIDIA L4", (8, 9), "has_tensor_cores has_tf32 has_float8 is_slow_at_float64"),
        ("GPU", (0, 0), ""),
    ],
)
def test_what_a_card_can_do(name, capability, abilities):
    card = Card(name, False, capability)
    properties = (n for n, each in vars(Card).items() if isinstance(each, property))
    assert {each for each in properties if getattr(card, each)} - {"is_known"} == {
        *abilities.split()
    }


@pytest.mark.parametrize("is_quantised", [False, True])
def test_a_quantised_model_is_not_told_to_compile(is_quantised):
    facts = Facts(models=(ModelFacts("M", "model", is_quantised=is_quantised),))
    (finding,) = loop(lambda job, _: launches(job, 5000), options=(), facts=facts).findings
    assert ("compile" in finding.advice) != is_quantised


@pytest.mark.parametrize(("waits", "is_found"), [(20, True), (0, False), (10, False)])
def test_launches_that_all_wait_for_their_kernels(waits, is_found):
    job = Job()
    for index in range(20):
        with job.inside("aten::add"):
            job.queue("some_kernel", 100)
            if index < waits:
                job.events[-2]["dur"] = job.gpu_free_at + 2 - job.events[-2]["ts"]
                job.now = job.gpu_free_at + 2
        job.python(60)
    assert ("launch-blocking" in [each.rule for each in job.profile().findings]) == is_found


def test_a_busy_gpu_is_divided_by_family_of_kernel():
    def step(job, _):
        compute(job, 66_000, "aten::mm", "ampere_fp16_s16816gemm")
        compute(job, 12_000, "aten::_flash_attention_forward", "flash_fwd_kernel")
        compute(job, 22_000, "aten::odd", "odd_kernel")

    profile = loop(step)
    assert (
        "by family of kernel: products 66%, other 22%, attention 12%. Products in 16 bits respond "
        "only to a smaller model"
    ) in " ".join(str(profile).split())
    assert list(profile.kernels.family) == ["products", "other", "attention"]


def test_products_of_an_unknown_type_are_not_said_to_have_one():
    profile = taking(lambda job, us: compute(job, us, "aten::mm", "my_gemm"))(90)
    assert "Products respond to a smaller model" in " ".join(str(profile).split())


def test_a_mistake_that_the_program_confirms_comes_before_larger_tuning():
    def step(job, _):
        launches(job, 3000)
        compute(job, 9000, "aten::mm", "sgemm")

    first, second = loop(step, options=(), facts=Facts(detects_anomalies=True)).findings
    assert (first.rule, second.rule) == ("anomaly-detection", "fp32-matmul")
    assert first.share < second.share


def test_a_pause_after_the_update_is_not_the_optimizers():
    def step(job, _):
        with job.range("Optimizer.step#Adam.step"):
            launches(job, 1500, count=30)
        job.python(50_000)
        job.run(10)

    assert [each.rule for each in loop(step).findings] == ["python-bound"]


@pytest.mark.parametrize(("us", "advice"), [(100, "larger batches"), (5000, "num_workers")])
def test_only_batches_that_take_a_while_are_sent_to_workers(us, advice):
    profile = loop(lambda job, _: (job.load(us), compute(job, us)), steps=50)
    assert advice in next(each for each in profile.findings if each.rule == "dataloader").advice
