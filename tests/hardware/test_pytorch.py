"""PyTorch programs, against `torch.profiler` in another process."""

import pytest

from tests.support import compiled
from tests.support.kernel import by_name

MLP = """
import torch
from torch import nn
layers = (nn.Linear(512, 512), nn.GELU(), nn.LayerNorm(512), nn.Linear(512, 512))
model = nn.Sequential(*layers).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x = torch.randn(256, 512, device=device)
"""
STEPS = """
for _ in range(5):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
"""


@pytest.mark.also_on("cpu")
def test_cudnn_training_with_autocast_and_loader_workers(machine):
    batch, side = (64, 224) if machine.is_real else (2, 32)
    run = machine.compare(
        f"""
        import torch, torchvision
        model = torchvision.models.resnet18(num_classes=10).to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        count = 4 * {batch}
        data = list(zip(torch.randn(count, 3, {side}, {side}), torch.randint(10, (count,))))
        loader = torch.utils.data.DataLoader(data, {batch}, num_workers=2, pin_memory=True)
        """,
        """
        for images, labels in loader:
            images = images.to(device, non_blocking=True)
            with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
                scores = model(images)
            loss = torch.nn.functional.cross_entropy(scores, labels.to(device, non_blocking=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        """,
    )
    assert len(run.figures["steps"]) == run.line("model(images)")["hits"] == 4
    assert by_name(run.figures["modules"])["model.conv1 (Conv2d)"]["count"] == 4
    assert run.sources_of("max_pool") == {"scores = model(images)", "loss.backward()"}
    if machine.has_gpu:
        (device,) = run.figures["devices"]
        assert device["memcpy_bytes"] >= 4 * batch * 3 * side * side * 4
        assert run.sources_of("multi_tensor_apply") == {"optimizer.step()"}
        convolutions = by_name(run.figures["operators"])["aten::cudnn_convolution"]
        assert convolutions["count"] == 4 * 20
        assert 0 < convolutions["gpu_ns"] < run.line("model(images)")["gpu_ns"]


@pytest.mark.also_on("cpu")
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compiled_training(machine, mode):
    cache = compiled.SHARED_CACHE
    setup = f"{MLP}model = torch.compile(model, mode={mode!r})"
    first = machine.profile(machine.kernel(setup, **cache), STEPS, name="first-run")
    first.check_whole()
    assert [each for each in first.figures["compiles"] if not each["recompile"]]
    assert {row["file"] for row in first.figures["lines"]} == {first.reply.cell}

    run = machine.compare(setup, STEPS, **cache)
    assert run.figures["compiles"] == []
    assert len(run.figures["steps"]) == 5
    if machine.has_gpu:
        assert run.sources_of("triton") == {"loss = model(x).square().mean()", "loss.backward()"}
        graphs = [event for event in run.events if "GraphLaunch" in event["name"]]
        assert len(graphs) == (10 if mode == "reduce-overhead" else 0)


def test_replayed_kernels_get_the_lines_of_launched_ones(machine):
    places = []
    for mode in ("default", "reduce-overhead"):
        kernel = machine.kernel(**compiled.SHARED_CACHE)
        net = compiled.compile_net(kernel, "cuda", mode=mode)
        run = machine.profile(kernel, "fast(x).backward()", name=mode)
        places.append([(e["name"], e["line"]) for e in run.work() if e["file"] == net])
    launched, replayed = places
    machine.measurements.append(f"{len(replayed)} of {len(launched)} kernels placed when replayed")
    remaining = iter(launched)
    assert replayed
    assert all(each in remaining for each in replayed)


def test_a_captured_graph(machine):
    capture = """
graph = torch.cuda.CUDAGraph()
with torch.no_grad(), torch.cuda.graph(graph):
    y = model(x).sin()
"""
    replay = "for _ in range(10):\n    graph.replay()"
    setup = f"{MLP}model(x).sin()"
    both = machine.profile(machine.kernel(setup), capture + replay, name="with-capture")
    for run in (both, machine.compare(setup + capture, replay)):
        run.check_whole()
        assert run.sources_of("sin_kernel") == {"graph.replay()"}
        assert len(run.work("sin_kernel")) == 10


@pytest.mark.also_on("cpu")
def test_nccl_with_one_rank(machine):
    run = machine.compare(
        f"""{MLP}
import torch.distributed as dist
backend, op = ("nccl", dist.ReduceOp.AVG) if device == "cuda" else ("gloo", dist.ReduceOp.SUM)
dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
model = nn.parallel.DistributedDataParallel(model)
""",
        f"{STEPS}    dist.all_reduce(x, op)",
    )
    assert by_name(run.figures["operators"])["c10d::allreduce_"]["count"] >= 10
    assert len(run.figures["steps"]) == 5


@pytest.mark.also_on("cpu")
def test_generate(machine):
    run = machine.compare(
        """
        import torch, transformers
        config = transformers.GPT2Config(n_layer=2, n_embd=256, n_head=4)
        model = transformers.GPT2LMHeadModel(config).to(device).eval()
        prompt = torch.arange(32, device=device)[None]
        settings = dict(min_new_tokens=8, max_new_tokens=8, do_sample=False, pad_token_id=50256)
        """,
        "tokens = model.generate(prompt, **settings)",
    )
    assert by_name(run.figures["modules"])["model (GPT2LMHeadModel)"]["count"] == 8
    assert run.sources_of("") == {"tokens = model.generate(prompt, **settings)"}
