"""Two ranks of gloo DDP, under each launcher."""

import subprocess
import sys

import pytest

import nbprof
from tests.support.files import notes
from tests.support.kernel import Kernel
from tests.support.traces import note_codes

pytestmark = pytest.mark.engines

# Sleeps set the pace, so that a busy machine cannot make a straggler or hide one.
TRAINING = """\
import os, signal, time, torch, torch.distributed as dist
def train(slow_rank=None, doomed_rank=None):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(10):
        time.sleep(0.1)
        if dist.get_rank() == slow_rank:
            time.sleep(0.15)
        if dist.get_rank() == doomed_rank and step == 5:
            os.kill(os.getpid(), signal.SIGKILL)
        model(torch.ones(8, 64)).sum().backward()
        optimizer.step()
"""
SLOW_LINE = 8
# The same lines, without the seconds that each rank takes to import what DDP and optimizers need.
WITHOUT_DDP = (
    TRAINING.replace("torch.nn.parallel.DistributedDataParallel", "")
    .replace("torch.optim.SGD(model.parameters(), lr=0.1)", "None")
    .replace("optimizer.step()", "dist.all_reduce(model.weight.grad); nbprof.step()")
    .replace("import os,", "import nbprof, os,")
)
FORKED = """
import socket, torch._dynamo  # Or else each rank imports that for itself.
def rank_main(rank, port, settings):
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
    with nbprof.profile(save="run/"):
        train(**settings)
    dist.destroy_process_group()

def launch(**settings):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torch.multiprocessing.start_processes(rank_main, (port, settings), 2, start_method="fork")
"""


def torchrun(folder, training, arguments):
    script = f"{training}dist.init_process_group('gloo')\ntrain({arguments})\n"
    (folder / "train.py").write_text(script + "dist.destroy_process_group()\n")
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    profiler = ["-m", "nbprof", "run", "--save", "run/", "train.py"]
    command = [sys.executable, *launcher, "--nproc-per-node=2", *profiler]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=240)


def stragglers(figures):
    found = (each for each in figures["findings"] if each["rule"] == "straggler")
    return [(each["message"].partition(" was")[0], each["line"]) for each in found]


def test_torchrun_with_a_slow_rank(tmp_path):
    done = torchrun(tmp_path, TRAINING, "slow_rank=1")
    assert done.returncode == 0, done.stderr
    assert sorted(p.name for p in (tmp_path / "run").iterdir()) == [
        "rank-0.nbprof",
        "rank-1.nbprof",
    ]
    job = nbprof.load(tmp_path / "run")
    assert stragglers(job.to_dict()) == [("Rank 1", SLOW_LINE)]
    assert "Rank 1 keeps the others waiting" in str(job)
    assert f"At train.py line {SLOW_LINE}:" in str(job)
    assert job.lines.set_index("line").hits[6] == 20
    assert job.ranks.comm_exposed_ns[0] > 10 * 100e6


def test_the_survivor_of_a_killed_rank_leaves_its_profile(tmp_path):
    assert torchrun(tmp_path, WITHOUT_DDP, "doomed_rank=1").returncode != 0
    job = nbprof.load(tmp_path / "run")
    assert job.ranks["rank"].tolist() == [0]
    assert "ranks-missing" in note_codes(job)
    assert "rank 1" in notes(job)
    assert len(job.steps) >= 4


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with Kernel(cwd=tmp_path_factory.mktemp("notebook")) as kernel:
        kernel.run("%load_ext nbprof\nimport nbprof")
        kernel.run(TRAINING + FORKED)
        yield kernel


@pytest.mark.parametrize("magic", ["", "%%gpuprofile\n"], ids=["plain", "profiled"])
def test_ranks_forked_from_a_cell(kernel, magic):
    reply = kernel.run(f"{magic}launch(slow_rank=0)")
    assert ('nbprof.profile(save="run/")' in reply.text) == bool(magic)
    assert stragglers(kernel.value("nbprof.load('run/').to_dict()")) == [("Rank 0", SLOW_LINE)]
    linear = "nbprof.load('run/').events.query('name == \"aten::linear\"')"
    assert kernel.value(f"{linear}.line.tolist()") == [11] * 20

    kernel.run(f"{magic}launch()")
    balanced = kernel.value("nbprof.load('run/').to_dict()")
    assert len(balanced["ranks"]) == 2
    assert stragglers(balanced) == []


def test_ipyparallel(new_kernel, tmp_path):
    kernel = new_kernel(IPYTHONDIR=str(tmp_path / "ipython"))
    kernel.run("import ipyparallel\ncluster = ipyparallel.Cluster(n=2)")
    try:
        kernel.run(
            "view = cluster.start_and_connect_sync()[:]\nview.block = True\nview.activate();"
        )
        kernel.run(f"%%px\n%load_ext nbprof\n{WITHOUT_DDP}")
        kernel.run(
            f"%%px\ndist.init_process_group('gloo', 'file://{tmp_path}/store', world_size=2, "
            "rank=get_ipython().kernel.engine_id)"
        )
        reply = kernel.run("%%px\n%%gpuprofile p\ntrain(slow_rank=1)")
        assert reply.text.count("Your code") == 2
        figures = kernel.value("nbprof.merge(view['p']).to_dict()")
    finally:
        kernel.run("cluster.stop_cluster_sync()")
    assert stragglers(figures) == [("Rank 1", SLOW_LINE + 1)]
