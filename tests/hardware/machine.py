"""Runs a scenario's cells under nbprof, and prints what is needed to mend a failure."""

import json
import os
import textwrap
from collections import Counter
from dataclasses import dataclass

import pytest

from tests.gpu.conftest import DRIVER_STATE
from tests.hardware.peer import WARM_UP_RUNS, Peer
from tests.support.kernel import Kernel, Reply, lines_of

_ENVIRONMENTS = {
    "hardware": {},
    "simulator": {"SIMGPU_MACHINE": "new"},
    "cpu": {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"},
}
_WAITS = {
    "torch": "if device == 'cuda': torch.cuda.synchronize()",
    "jax": "jax.block_until_ready(jax.live_arrays())",
}
_EVENT_COLUMNS = ["kind", "name", "start_ns", "end_ns", "correlation", "file", "line", "source"]


@dataclass
class Profiled:
    """A cell that ran under `%%gpuprofile`."""

    reply: Reply
    figures: dict
    events: list
    work_kind: str
    """What counts as work: "kernel", or in a rehearsal on the CPU "operator"."""

    def line(self, text):
        """The row of the one line that contains the text."""
        (row,) = (
            r for r in lines_of(self.figures, self.reply.cell).values() if text in r["source"]
        )
        return row

    def work(self, name=""):
        return [e for e in self.events if e["kind"] == self.work_kind and name in e["name"]]

    def sources_of(self, name):
        """The lines that the work with this in its name was charged to."""
        return {(event["source"] or "no line").strip() for event in self.work(name)}

    def check_whole(self):
        """Every launch has its record, and all work is on a line of a cell."""
        on_gpu = self.work_kind == "kernel"
        assert self.figures["gpu_trace"]["status"] == ("complete" if on_gpu else "none")
        assert not self.figures["truncated"]
        assert self.work()
        elsewhere = [e for e in self.work() if not (e["file"] or "").startswith("In[")]
        assert Counter((e["name"], e["file"]) for e in elsewhere) == {}


class Machine:
    """A real GPU, or the simulator or the CPU standing in for one. Cells see it as `device`."""

    def __init__(self, kind, folder, processes):
        self.is_real, self.has_gpu = kind == "hardware", kind != "cpu"
        self.measurements = []
        self.recordings = folder / "recordings"
        self.recordings.mkdir()
        self._folder, self._processes = folder, processes
        self._environment = {
            "HF_HUB_OFFLINE": "1",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # The peer needs memory too.
            **_ENVIRONMENTS[kind],
        }
        self.device = "cuda" if self.has_gpu else "cpu"
        self._prelude = f"device = {self.device!r}\n"

    def kernel(self, setup="", **environment):
        """A new kernel that has run `setup`."""
        kernel = Kernel(cwd=self._folder, **self._environment, **environment)
        self._processes.enter_context(kernel)
        kernel.run(f"%load_ext nbprof\nimport nbprof, time\n{self._prelude}{DRIVER_STATE}")
        kernel.run(setup or "pass")
        return kernel

    def profile(self, kernel, work, options="", name="profile", **expectations):
        """Profile one cell, print its report, and keep it among the recordings."""
        reply = kernel.run(f"%%gpuprofile {options}\n{_cell(work)}", **expectations)
        report = kernel.value("str(nbprof.last())")
        print(f"--- {name}: {reply.stderr}\n{report}")
        (self.recordings / f"{name}.txt").write_text(report)
        kernel.value(f"nbprof.last().save({str(self.recordings / f'{name}.nbprof')!r})")
        events = kernel.value(f"nbprof.last().events[{_EVENT_COLUMNS}].to_json(orient='records')")
        assert "nbprof:" not in reply.stderr
        work_kind = "kernel" if self.has_gpu else "operator"
        return Profiled(reply, kernel.profile(), json.loads(events), work_kind)

    def compare(self, setup, work, options="", framework="torch", **environment):
        """Profile warmed-up work, and check it against the framework's profiler in a peer."""
        setup, work, wait = _cell(setup), _cell(work), _WAITS[framework]
        peer_environment = os.environ | self._environment | environment
        peer = Peer(framework, self._prelude + setup, work, wait, self._folder, peer_environment)
        self._processes.callback(peer.close)
        kernel = self.kernel(setup, **environment)
        peer.wait_for_setup()

        timed = f"_start = time.perf_counter_ns()\n{work}\n{wait}\n"
        for _ in range(WARM_UP_RUNS):
            kernel.run(f"{timed}_untraced_ns = time.perf_counter_ns() - _start")
        untraced_ns = kernel.value("_untraced_ns")
        ours = self.profile(kernel, work, options)
        theirs = peer.trace(self.recordings)
        self.measurements.append(
            f"{untraced_ns / 1e6:.1f} ms untraced, {ours.figures['wall_ns'] / untraced_ns:.2f}x "
            f"under nbprof; {theirs.traced_ns / theirs.untraced_ns:.2f}x under {framework}'s own"
        )
        ours.check_whole()
        self._check_agreement(ours, theirs)
        return ours

    def _check_agreement(self, ours, theirs):
        if not self.has_gpu:
            counts = Counter(event["name"] for event in ours.work())
            assert theirs.operators
            # JAX records each call of a jitted function twice.
            counts.update({name: n for name, n in counts.items() if "PjitFunction" in name})
            assert {name: counts[name] for name in theirs.operators} == theirs.operators
            return
        assert {row["name"]: row["count"] for row in ours.figures["kernels"]} == theirs.kernels
        kernel_ns = sum(row["total_ns"] for row in ours.figures["kernels"])
        self.measurements.append(
            f"{theirs.kernels.total():,} kernels, in {kernel_ns / theirs.kernel_ns:.3f}x the time "
            "that the framework's own profiler found"
        )
        assert kernel_ns == pytest.approx(theirs.kernel_ns, rel=0.15)


def _cell(code):
    return textwrap.dedent(code).strip("\n")
