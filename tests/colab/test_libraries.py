"""One-line cells that call Transformers and Lightning, on small models built from a config."""

import pytest

from tests.support.kernel import Kernel, by_name

pytestmark = pytest.mark.colab

SETUP = """
%load_ext nbprof
import time, nbprof, torch, transformers
config = transformers.GPT2Config(n_layer=2, n_embd=64, n_head=2, vocab_size=500, n_positions=256)
model = transformers.GPT2LMHeadModel(config)
rows = [{"input_ids": each, "labels": each} for each in torch.randint(500, (128, 64))]
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    with Kernel(cwd=folder, CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1") as kernel:
        kernel.run(SETUP)
        yield kernel


def test_trainer(kernel):
    kernel.run(
        """
        arguments = transformers.TrainingArguments(
            "out", max_steps=8, per_device_train_batch_size=2, gradient_accumulation_steps=2,
            gradient_checkpointing=True, eval_strategy="steps", eval_steps=4, save_steps=6,
            report_to=[], disable_tqdm=True, use_cpu=True,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
        """
    )
    reply = kernel.run("%%gpuprofile\ntrainer.train();")
    print(reply.displays[-1]["text/plain"])
    profile = kernel.profile()
    steps, phases = profile["steps"], by_name(profile["phases"])
    assert [step["kind"] for step in steps] == ["train"] * 8
    assert [(step["samples"], step["tokens"]) for step in steps] == [(4, 256)] * 8
    assert [step["extra_work"] for step in steps[4:7]] == ["evaluation", None, "checkpoint"]
    logged = kernel.value("sum(row.get('eval_runtime', 0) for row in trainer.state.log_history)")
    assert phases["evaluation"]["wall_ns"] / 1e9 == pytest.approx(logged, rel=0.15)
    assert {"forward", "backward", "recompute", "optimizer", "data", "checkpoint"} < set(phases)
    assert sum(phase["wall_ns"] for phase in phases.values()) == profile["traced_ns"]
    modules = by_name(profile["modules"])
    for module in (each for each in modules.values() if each["parent"]):
        for time in ("cpu_ns", "backward_cpu_ns"):
            assert module[time] <= modules[module["parent"]][time]
    assert by_name(profile["module_classes"])["GPT2MLP"]["backward_cpu_ns"] > 0
    assert "evaluation took" in reply.text


def test_generate(kernel):
    kernel.run(
        """
        class Clock:
            times = []
            def put(self, _): self.times.append(time.perf_counter())
            def __call__(self, _, scores): return self.put(_) or scores
            def end(self): pass
        model.gradient_checkpointing_disable()
        prompt = torch.arange(200)[None]
        settings = dict(min_new_tokens=24, max_new_tokens=24, pad_token_id=0, use_cache=True)
        model.eval().generate(prompt, **settings);
        """
    )
    clocks = "streamer=Clock(), logits_processor=[Clock()]"
    call = f"began = time.perf_counter(); model.generate(prompt, {clocks}, **settings);"
    reply = kernel.run(f"%%gpuprofile\n{call}")
    print(reply.displays[-1]["text/plain"])
    profile = kernel.profile()
    assert [step["kind"] for step in profile["steps"]] == ["prefill"] + ["decode"] * 23
    assert not profile["steps"][0]["warmup"]
    # The clock is read as the prompt is streamed, before the first pick, and after it.
    began, prompt, picking, streamed = kernel.value("[began, *Clock.times[:3]]")
    assert picking - prompt <= profile["inference"]["first_token_ns"] / 1e9 <= streamed - began
    assert profile["inference"]["tokens"] == 24
    assert "The first token took" in reply.text

    kernel.run("%%gpuprofile --steps 5 --include transformers\nmodel.generate(prompt, **settings);")
    profile = kernel.profile()
    assert len(profile["steps"]) == 5
    assert any(line["file"].endswith("modeling_gpt2.py") for line in profile["lines"])


@pytest.mark.parametrize(
    ("arguments", "sequences"),
    [
        ("prompts, attention_mask=mask", 4),
        ("input_ids=prompts, attention_mask=mask, num_beams=3", 4),
        ("prompts, attention_mask=mask, use_cache=False", 4),
        ("prompts, attention_mask=mask, do_sample=True, num_return_sequences=2", 8),
    ],
)
def test_generated_tokens_are_of_the_whole_batch(kernel, arguments, sequences):
    kernel.run("prompts = torch.ones(4, 6, dtype=int); mask = prompts.triu(); model.eval();")
    lengths = "min_new_tokens=8, max_new_tokens=8, pad_token_id=0"
    kernel.run(f"%%gpuprofile\nmodel.generate({arguments}, {lengths});")
    profile = kernel.profile()
    assert [step["tokens"] for step in profile["steps"]] == [sequences] * 8
    assert sum(step["samples"] for step in profile["steps"]) == sequences
    assert profile["throughput"]["batch_size"] == sequences
    assert profile["throughput"]["padding_share"] == 0.25


def test_a_pass_that_can_give_several_tokens_has_an_unknown_count(kernel):
    lengths = "max_new_tokens=30, pad_token_id=0, prompt_lookup_num_tokens=4"
    reply = kernel.run(
        f"%%gpuprofile\nmodel.eval().generate(torch.ones(1, 9, dtype=int), {lengths});"
    )
    assert kernel.profile()["throughput"]["tokens_per_second"] is None
    assert "tokens a second" not in reply.text


@pytest.mark.parametrize(
    ("call", "samples"),
    [
        ("classify(texts, batch_size=4)", [4, 4, 2]),
        ("list(classify((t for t in texts), batch_size=4))", [4, 4, 2]),
        ("[classify(text) for text in texts]", [1] * 10),
    ],
)
def test_pipeline(kernel, call, samples):
    kernel.run(
        """
        tokenizer = transformers.BertTokenizer({w: i for i, w in enumerate(
            "[PAD] [UNK] [CLS] [SEP] [MASK] a".split())})
        sizes = dict(hidden_size=8, intermediate_size=8, num_attention_heads=1, num_hidden_layers=1)
        bert = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes))
        classify = transformers.pipeline("text-classification", bert, tokenizer=tokenizer)
        texts = ["a a"] * 10
        """
    )
    kernel.run(f"%%gpuprofile\n{call};")
    counts = [(step["samples"], step["tokens"]) for step in kernel.profile()["steps"]]
    assert counts == [(count, 4 * count) for count in samples]


def test_generate_with_a_static_cache_and_compiled_decoding(kernel):
    kernel.run(
        """
        from transformers import CompileConfig, LlamaConfig, LlamaForCausalLM
        sizes = dict(hidden_size=32, intermediate_size=32, num_attention_heads=2, vocab_size=64)
        llama = LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, **sizes)).eval()
        def look_up(ids, weight, *_): return weight[ids]
        def opaque(graph, inputs):  # Like Inductor's code, it shows no aten::embedding.
            for node in graph.graph.nodes:
                if node.target is torch.nn.functional.embedding:
                    node.target = look_up
            graph.recompile()
            return graph
        config = CompileConfig(backend=opaque, mode=None)
        config._compile_all_devices = True
        static = dict(min_new_tokens=40, max_new_tokens=40, pad_token_id=0)
        static |= dict(cache_implementation="static", compile_config=config)
        llama.generate(torch.arange(1, 9)[None], **static);
        """
    )
    kernel.run("%%gpuprofile\nllama.generate(torch.arange(1, 9)[None], **static);")
    profile = kernel.profile()
    assert by_name(profile["operators"])["aten::embedding"]["count"] == 1
    assert [step["kind"] for step in profile["steps"]] == ["prefill"] + ["decode"] * 39


def test_lightning(kernel):
    kernel.run(
        """
        import lightning
        class Task(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = torch.nn.Linear(8, 1)
            def training_step(self, batch): return self.net(batch).sum()
            def validation_step(self, batch): time.sleep(0.05); self.net(batch)
            def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.1)
        loader = torch.utils.data.DataLoader(torch.ones(6, 8))
        fitter = lightning.Trainer(
            max_epochs=2, accelerator="cpu", logger=False, enable_progress_bar=False
        )
        """
    )
    reply = kernel.run("%%gpuprofile\nfitter.fit(Task(), loader, loader)")
    print(reply.displays[-1]["text/plain"])
    profile = kernel.profile()
    phases = by_name(profile["phases"])
    assert [step["samples"] for step in profile["steps"]] == [1] * 12
    assert phases["evaluation"]["wall_ns"] >= (2 + 2 * 6) * 50e6  # With the sanity check.
    assert {"forward", "backward", "optimizer", "checkpoint"} < set(phases)
