"""Record what .nbprof stores: python -m scripts.format_sample [--sample]

It rewrites tests/data/stored-schema.txt. With --sample it also makes this format version's samples,
from a real recording on the CPU plus constructed GPU events. Never remake a released sample.
"""

import dataclasses
import json
import sys
from pathlib import Path

import numpy as np
import torch

import nbprof
from nbprof.formats.labels.labelling import labelled
from nbprof.formats.native.migrations import VERSION
from nbprof.model.events import Events, Kind, Lane
from nbprof.model.trace import DeviceInfo, Devices
from tests.support.stored_schema import stored_schema
from tests.support.traces import profile_from, trace_of

DATA = Path(__file__).parents[1] / "tests" / "data"
TABLES = ("devices", "kernels", "operators", "modules", "lines")


def record():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with nbprof.profile(shapes=True, quiet=True) as profile:
        for _ in range(3):
            with nbprof.annotate("forward"):
                loss = model(torch.ones(4, 8)).sum()
            loss.backward()
            optimizer.step()
    return trace_of(profile)


def with_gpu_work(trace):
    """Each matrix product gets a launch, and a kernel in its last quarter."""
    products = trace.events.take(trace.events.name == trace.strings.index("aten::addmm"))
    quarter_ns, ids = products.duration_ns // 4, np.arange(len(products)) + 1
    launches = Events.of(
        products.start_ns + quarter_ns,
        end_ns=products.start_ns + 2 * quarter_ns,
        kind=Kind.RUNTIME,
        name=len(trace.strings),
        lane=products.lane,
        correlation=ids,
    )
    kernels = Events.of(
        products.end_ns - quarter_ns,
        end_ns=products.end_ns,
        kind=Kind.KERNEL,
        name=len(trace.strings) + 1,
        lane=len(trace.lanes),
        correlation=ids,
    )
    trace = dataclasses.replace(
        trace,
        events=Events.concatenate([trace.events, launches, kernels]),
        strings=(*trace.strings, "cudaLaunchKernel", "constructed_gemm"),
        lanes=(*trace.lanes, Lane("7", device=0)),
        devices=Devices({0: DeviceInfo("Constructed GPU")}),
    )
    return labelled(trace)


def save_sample(profile, name, tables):
    for suffix in (".nbprof", ".json.gz"):
        profile.save(DATA / f"{name}{suffix}")
    figures = profile.to_dict()
    kept = {key: figures[key] for key in ("wall_ns", "traced_ns", *tables)}
    (DATA / f"{name}.figures.json").write_text(json.dumps(kept) + "\n")


def main():
    (DATA / "stored-schema.txt").write_text(stored_schema())
    if "--sample" in sys.argv:
        trace = with_gpu_work(record())
        ranks = [profile_from(dataclasses.replace(trace, rank=n, world_size=2)) for n in (0, 1)]
        save_sample(profile_from(trace), f"version-{VERSION}", TABLES)
        save_sample(nbprof.merge(ranks), f"version-{VERSION}-job", (*TABLES, "ranks"))


if __name__ == "__main__":
    main()
