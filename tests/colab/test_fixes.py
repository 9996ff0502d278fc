"""The code that findings give, pasted and run with the real Trainer, Lightning and pipelines."""

import pytest

from tests.gpu.conftest import IS_SIMULATED
from tests.support.kernel import IGNORE_OTHER_TESTS, Kernel
from tests.support.pasting import Notebook, as_if_on

pytestmark = pytest.mark.colab
simulated = pytest.mark.skipif(not IS_SIMULATED, reason="needs the simulated machine")

IMPORTS = """
%load_ext nbprof
import time, nbprof, tokenizers, torch, lightning as L, transformers as T
from torch.utils.data import DataLoader
words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[PAD]": 0, "a": 1}, "[PAD]"))
words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
tokenizer = T.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")
tokenizer.model_max_length = 256
sizes = dict(num_hidden_layers=1, hidden_size=64, num_attention_heads=2, vocab_size=500)
T.BertForSequenceClassification(T.BertConfig(**sizes, intermediate_size=64)).save_pretrained("bert")
tokenizer.save_pretrained("bert")
texts = ["a a a a"] * 128

class Rows(torch.utils.data.Dataset):
    def __init__(self, count, seconds=0): self.count, self.seconds = count, seconds
    def __len__(self): return self.count
    def __getitem__(self, index):
        if self.seconds: time.sleep(self.seconds)
        return {"input_ids": torch.ones(16, dtype=int), "labels": 0}

class Lit(L.LightningModule):
    def __init__(self, seconds=0):
        super().__init__()
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(size, 999) for size in (16, 999, 999)))
        self.seconds = seconds
    def training_step(self, batch):
        time.sleep(self.seconds)
        return self.layers(batch["input_ids"].float()).sum()
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), lr=0)

class Pause(T.TrainerCallback):
    def on_step_end(self, *_, **__): time.sleep(0.1)

Bert = T.BertForSequenceClassification
"""
TRAINER = """
args = T.TrainingArguments(
    "out", num_train_epochs=1, report_to=[], disable_tqdm=True, save_strategy="no",
    {},  # Ours.
)
trainer = T.Trainer(Bert.from_pretrained("bert"), args, train_dataset={})
"""
LIGHTNING = """
loader = DataLoader({})
trainer = L.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, devices=1,
                    enable_progress_bar=False, enable_model_summary=False, {})
lit = Lit({})
"""
FIT = "trainer.fit(lit, loader)"


def start(folder, **environment):
    with Kernel(cwd=folder, OMP_NUM_THREADS="1", **environment) as kernel:
        kernel.run(IMPORTS + IGNORE_OTHER_TESTS)
        yield kernel


@pytest.fixture(scope="module")
def cpu(tmp_path_factory):
    yield from start(tmp_path_factory.mktemp("cpu"), CUDA_VISIBLE_DEVICES="")


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    for kernel in start(tmp_path_factory.mktemp("gpu"), SIMGPU_MACHINE="new", SIMGPU_COUNT="1"):
        kernel.run("import simgpu; torch.ones(1).cuda()")
        yield kernel


def test_a_trainers_workers(cpu):
    setup = TRAINER.format("per_device_train_batch_size=2", "Rows(40, 0.06), callbacks=[Pause]")
    Notebook(cpu, setup, "trainer.train();").check_fix("dataloader", "dataloader_num_workers=2")


def test_lightnings_workers(cpu):
    setup = LIGHTNING.format("Rows(40, 0.06), 2", "", 0.1)
    Notebook(cpu, setup, FIT).check_fix("dataloader", "DataLoader(Rows(40, 0.06), 2, num_workers=2")


def test_lightnings_anomaly_detection(cpu):
    setup = LIGHTNING.format("Rows(16), 2", "detect_anomaly=True", 0)
    Notebook(cpu, setup, FIT).check_fix("anomaly-detection", "detect_anomaly=False")


def test_a_pipelines_batch_size(cpu):
    notebook = Notebook(
        cpu, 'pipe = T.pipeline("text-classification", "bert")', "out = pipe(texts)"
    )
    notebook.check_fix("small-batch", "out = pipe(texts, batch_size=32)")


def test_generate_without_its_cache(cpu):
    setup = (
        "model = T.GPT2LMHeadModel(T.GPT2Config(**sizes)).eval(); ids = torch.ones(2, 300).long()"
    )
    cell = "out = model.generate(ids, min_new_tokens=9, max_new_tokens=9, use_cache=False)"
    notebook = Notebook(cpu, setup, cell)
    before = cpu.value("out.shape")
    notebook.check_fix("no-kv-cache", "use_cache=True")
    assert cpu.value("out.shape") == before


@pytest.mark.parametrize(("tokens", "rules"), [(1, ["no-kv-cache"]), (6, [])])
def test_prompts_that_follow_from_one_another_are_not_told_to_batch(cpu, tokens, rules):
    setup = (
        "model = T.GPT2LMHeadModel(T.GPT2Config(**sizes)).eval(); ids = torch.ones(1, 300).long()"
    )
    call = f"model.generate({{}}, min_new_tokens={tokens}, max_new_tokens={tokens})"
    found = Notebook(cpu, setup, f"for _ in range(8): ids = {call.format('ids')}").rules
    assert [each for each in found if each in ("no-kv-cache", "small-batch")] == rules
    assert "small-batch" in Notebook(cpu, setup, f"for _ in range(8): {call.format('ids')}").rules


@pytest.mark.parametrize(("steps", "is_found"), [(1, True), (8, False)])
def test_a_trainer_that_evaluates_after_every_step(cpu, steps, is_found):
    setup = TRAINER.format(
        f'eval_strategy="steps", eval_steps={steps}', "Rows(64), eval_dataset=Rows(128)"
    )
    notebook = Notebook(cpu, setup, "trainer.train();")
    assert ("too-often" in notebook.rules) == is_found
    assert not is_found or "`eval_steps`" in notebook.finding("too-often")["advice"]


def test_padding_to_the_longest_length_allowed(cpu):
    cell = """
        with torch.no_grad():
            for start in range(0, 128, 16):
                batch = tokenizer(texts[start:][:16], padding="max_length", return_tensors="pt")
                model(**batch)
    """
    notebook = Notebook(cpu, 'model = Bert.from_pretrained("bert")', cell)
    assert notebook.finding("padding")["line"] == 4
    notebook.check_fix("padding", "padding=True")


def test_eager_attention(cpu):
    setup = 'model = Bert.from_pretrained("bert", attn_implementation="eager")'
    cell = "with torch.no_grad():\n    for _ in range(5): model(torch.ones(16, 512, dtype=int))"
    Notebook(cpu, setup, cell).check_fix("unfused-attention", 'attn_implementation="sdpa"')


@simulated
@pytest.mark.parametrize(
    ("card", "given", "rule", "words"),
    [
        ("A100", "seed=0", "fp32-matmul", "bf16=True"),
        ("T4", "seed=0", "fp32-matmul", "fp16=True"),
        ("T4", "bf16=True", "emulated-precision", "bf16=False, fp16=True"),
    ],
)
def test_a_trainers_precision(gpu, card, given, rule, words):
    setup = "simgpu.set_kernel_us(1500)" + TRAINER.format(given, "Rows(32)")
    Notebook(gpu, setup, "trainer.train();", as_if_on(card), "--shapes").check_fix(rule, words)


@simulated
@pytest.mark.parametrize(
    ("card", "given", "rule", "words"),
    [
        ("A100", "", "fp32-matmul", 'precision="bf16-mixed"'),
        ("T4", 'precision="bf16-mixed"', "emulated-precision", 'precision="16-mixed"'),
    ],
)
def test_lightnings_precision(gpu, card, given, rule, words):
    setup = "simgpu.set_kernel_us(5000)" + LIGHTNING.format("Rows(16), 2", given, 0)
    Notebook(gpu, setup, FIT, as_if_on(card), "--shapes").check_fix(rule, words)


@simulated
@pytest.mark.parametrize(
    ("setup", "cell", "words"),
    [
        (
            'model = Bert.from_pretrained("bert", dtype=torch.bfloat16).cuda()',
            "with torch.no_grad():\n    for _ in range(5): model(torch.ones(4, 16).long().cuda())",
            'dtype="float16"',
        ),
        (
            'pipe = T.pipeline("text-classification", "bert", dtype="bfloat16")',
            "out = pipe(texts, batch_size=32)",
            "pipe.model.half()",
        ),
    ],
)
def test_a_bfloat16_checkpoint_on_a_t4(gpu, setup, cell, words):
    notebook = Notebook(
        gpu, f"simgpu.set_kernel_us(3000)\n{setup}", cell, as_if_on("T4"), "--shapes"
    )
    notebook.check_fix("emulated-precision", words)


@simulated
@pytest.mark.parametrize(
    ("setup", "cell", "words"),
    [
        (
            TRAINER.format("use_cpu=True", "[{'input_ids': [1] * 500, 'labels': 0}] * 48"),
            "trainer.train();",
            "use_cpu=False",
        ),
        (
            LIGHTNING.format("[Rows(1)[0]] * 4000, 500", 'accelerator="cpu"', 0),
            FIT,
            'accelerator="gpu"',
        ),
        (
            'pipe = T.pipeline("text-classification", "bert", device="cpu")',
            'out = pipe(["a " * 500] * 256, batch_size=32)',
            "device=0",
        ),
    ],
    ids=["Trainer", "Lightning", "pipeline"],
)
def test_a_library_that_was_kept_off_the_gpu(gpu, setup, cell, words):
    Notebook(gpu, f"simgpu.set_kernel_us(100)\n{setup}", cell).check_fix("gpu-unused", words)


@simulated
def test_a_pipeline_is_not_told_to_index_its_texts(gpu):
    setup = 'simgpu.set_kernel_us(1); pipe = T.pipeline("text-classification", "bert")'
    notebook = Notebook(gpu, setup, "out = pipe(texts * 4, batch_size=64)")
    finding = notebook.finding("dataloader")
    assert "already in tensors" not in finding["advice"]
    assert "batch_size=64, num_workers=" in finding["fix"]
    notebook.paste(finding["fix"])
    assert gpu.value("len(out)") == 512


@simulated
def test_a_trainers_batch_size(gpu):
    setup = "simgpu.set_kernel_us(1)" + TRAINER.format("per_device_train_batch_size=1", "Rows(64)")
    Notebook(gpu, setup, "trainer.train();").check_fix("small-batch", "train_batch_size=32")


@simulated
def test_a_trainers_optimizer(gpu):
    setup = "simgpu.set_kernel_us(1)" + TRAINER.format('optim="adamw_torch"', "Rows(64)")
    setup += """
trainer.create_optimizer = lambda *_, make=trainer.create_optimizer: (
    [g.update(foreach=False) for g in make().param_groups if not g["fused"]], trainer.optimizer)[1]
"""
    Notebook(gpu, setup, "trainer.train();").check_fix("slow-optimizer", '"adamw_torch_fused"')
