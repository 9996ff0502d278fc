"""`%%gputry` with the real Trainer and Lightning."""

import pytest

from tests.support.kernel import Kernel
from tests.support.trials import HELPERS, QUICK, check_edit, check_no_trace_is_left, refusal, tried

pytestmark = pytest.mark.colab

IMPORTS = """
import shutil, lightning as L, transformers as T
from lightning.pytorch.callbacks import LearningRateMonitor
sizes = dict(num_hidden_layers=1, hidden_size=16, num_attention_heads=2, intermediate_size=16)

class Lit(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 9), nn.BatchNorm1d(9), nn.Dropout(), nn.Linear(9, 4))
    def training_step(self, batch):
        self.log("loss", loss := nn.functional.cross_entropy(self.net(batch[0]), batch[1]))
        return loss
    def validation_step(self, batch):
        self.net(batch[0])
    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.05)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]
"""
TRAINER = """
seed()
if os.path.exists("out"): shutil.rmtree("out")
rows = [{"input_ids": torch.randint(50, (8,)), "labels": n % 2} for n in range(96)]
model = T.BertForSequenceClassification(T.BertConfig(**sizes, vocab_size=50))
args = T.TrainingArguments(
    "out", num_train_epochs=1, save_steps=5, save_total_limit=1, logging_steps=2, use_cpu=True,
    learning_rate=0.01, optim="adamw_torch",
)
trainer = T.Trainer(model, args, train_dataset=rows)
"""
LIGHTNING = """
seed(); shutil.rmtree("lightning_logs", ignore_errors=True)
data = TensorDataset(torch.randn(96, 8), torch.randint(4, (96,)))
train_loader = DataLoader(data, batch_size=8, shuffle=True)
val_loader = DataLoader(data, batch_size=3)
model = Lit()
"""
FIT = """
trainer = L.Trainer(max_epochs=2, log_every_n_steps=1, callbacks=[LearningRateMonitor()])
trainer.fit(model, train_loader, val_loader)
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("try"), OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="") as k:
        k.run(f"%load_ext nbprof{HELPERS}{IMPORTS}")
        yield k


def test_a_trainer_that_is_first_imported_in_a_trial_writes_nothing(kernel):
    assert not kernel.value("'transformers.trainer' in sys.modules")
    _, variants = tried(kernel, "--fused --steps 6 --rounds 1", f"{TRAINER}trainer.train()")
    assert variants["fused"]["rounds"]
    assert kernel.value("[files(), t.to_dict()['skipped']]") == [{}, ["the Trainer's checkpoints"]]


def test_a_trainer_ends_as_without_trials_and_its_old_checkpoint_is_untouched(kernel):
    state = "model.state_dict(), trainer.optimizer and trainer.optimizer.state_dict()"
    cell = "trainer.train()\ntrainer.save_model()"
    check_no_trace_is_left(kernel, TRAINER, cell, "--amp --workers 1 --batch 32", state)
    assert "out/checkpoint-12/model.safetensors" in kernel.value("files()")


def test_lightning_ends_as_without_trials_and_its_logs_are_untouched(kernel):
    setup = LIGHTNING + FIT.split("\n")[1]
    cell = "trainer.fit_loop.max_epochs += 1\ntrainer.fit(model, train_loader, val_loader)"
    state = "model.state_dict(), [each.state_dict() for each in trainer.optimizers]"
    check_no_trace_is_left(kernel, setup, cell, "--amp --fused --batch 32", state)
    assert any(name.endswith(".ckpt") for name in kernel.value("files()"))
    assert "may have finished" in refusal(kernel, "trainer.fit(model, train_loader, val_loader)")


@pytest.mark.parametrize(
    ("setup", "cell", "option", "words"),
    [
        (TRAINER, "trainer.train()", "--amp", "bf16=True"),
        (TRAINER, "trainer.train()", "--fused", '"adamw_torch_fused"'),
        (TRAINER, "trainer.train()", "--batch 16", "per_device_train_batch_size=16"),
        (LIGHTNING, FIT, "--amp", 'precision="bf16-mixed"'),
        (LIGHTNING, FIT, "--batch 16", "train_loader = DataLoader(data, batch_size=16"),
    ],
    ids=lambda each: each if each.startswith("--") else "",
)
def test_the_edit_gives_the_variants_losses(kernel, setup, cell, option, words):
    check_edit(kernel, setup, cell, option, words)


def test_samples_are_the_training_loaders(kernel):
    accumulating = TRAINER.replace("use_cpu", "gradient_accumulation_steps=2, use_cpu")
    for setup, cell, samples in [(accumulating, "trainer.train()", 16), (LIGHTNING, FIT, 8)]:
        kernel.run(setup)
        first = tried(kernel, "--tf32 --steps 20 --rounds 1", cell)[1]["as written"]
        assert first["samples_per_second"] / first["steps_per_second"] == pytest.approx(samples)


def test_an_evaluation_has_its_own_batch_size(kernel):
    check_edit(kernel, TRAINER, "trainer.predict(rows)", "--batch 16", "eval_batch_size=16")


def test_stop_ends_each_trainer_cleanly_and_knows_its_length(kernel):
    """A pace needs three steady steps, and a stall can make half of the steps count as warm-up."""
    for setup, cell, steps in [(TRAINER, "trainer.train()", 12), (LIGHTNING, FIT, 24)]:
        kernel.run(setup)
        reply = kernel.run(
            f"%%gpuprofile --steps 6 --stop\n{cell.replace('=2,', '=2, num_sanity_val_steps=0,')}"
        )
        assert reply.error is None
        assert f"Stopped after 6 steps. At this pace, this loop's {steps} would" in reply.text
        kernel.run(cell.strip().splitlines()[-1])


def test_a_trainer_reports_to_no_tracker_and_is_fused_by_default(kernel):
    kernel.run(
        TRAINER.replace('optim="adamw_torch",', "")
        + "class Tracker(T.integrations.WandbCallback):\n"
        "    def __init__(self): pass\n"
        "    def on_train_begin(self, *_, **__): raise SystemExit\n"
        "trainer.add_callback(Tracker)"
    )
    reply, variants = tried(kernel, f"--fused {QUICK}", "trainer.train()")
    assert variants["fused"]["status"] == "already_on"
    assert "`Tracker`" in reply.text
