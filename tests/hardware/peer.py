"""The second source: the same code under the framework's own profiler, in a process without nbprof.

The file runs itself as that process. It reads the trace with no code of nbprof's.
"""

import json
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

WARM_UP_RUNS = 3

_READY = "the peer is ready"
_TIMEOUT_SECONDS = 240
_XLA_COPY = re.compile("Memcpy|Memset")


@dataclass
class PeerTrace:
    untraced_ns: int
    traced_ns: int
    kernels: Counter
    kernel_ns: int
    operators: Counter


class Peer:
    """Starts at once, so that its imports overlap the kernel's, and then waits for its turn."""

    def __init__(self, framework, setup, work, wait, folder, environment):
        self._folder = folder / "peer"
        self._folder.mkdir()
        (self._folder / "setup.py").write_text(setup)
        (self._folder / "work.py").write_text(f"{work}\n{wait}")
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, framework],
            cwd=self._folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def wait_for_setup(self):
        assert any(_READY in line for line in self._process.stdout), "the peer's setup failed"

    def trace(self, recordings):
        """Let the peer trace its work. The raw trace goes into the folder `recordings`."""
        self._process.communicate(f"{recordings}\n", _TIMEOUT_SECONDS)
        result = json.loads((self._folder / "result.json").read_text())
        return PeerTrace(
            **result["times"],
            kernels=Counter(name for name, _ in result["kernels"]),
            kernel_ns=sum(duration_ns for _, duration_ns in result["kernels"]),
            operators=Counter(result["operators"]),
        )

    def close(self):
        self._process.kill()
        self._process.wait()


def _trace_torch(run, recordings):
    import torch

    with torch.profiler.profile() as profiler:
        traced_ns = run()
    path = recordings / "kineto.json"
    profiler.export_chrome_trace(str(path))
    events = json.loads(path.read_text())["traceEvents"]
    kernels = [(e["name"], e["dur"] * 1000) for e in events if e.get("cat") == "kernel"]
    return traced_ns, kernels, [e["name"] for e in events if e.get("cat") == "cpu_op"]


def _trace_jax(run, recordings):
    import jax

    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, False
    with jax.profiler.trace("trace", profiler_options=options):
        traced_ns = run()
    path = shutil.copy(next(Path("trace").rglob("*.xplane.pb")), recordings / "jax.xplane.pb")
    events = [
        (line.name, event)
        for plane in jax.profiler.ProfileData.from_file(str(path)).planes
        for line in plane.lines
        for event in line.events
    ]
    kernels = [
        (event.name, event.duration_ns)
        for line, event in events
        if line.startswith("Stream #") and not _XLA_COPY.match(event.name)
    ]
    return traced_ns, kernels, [e.name for _, e in events if e.name.startswith("PjitFunction")]


def _main(framework):
    names = {"__name__": "__main__"}
    paths = Path("setup.py").absolute(), Path("work.py").absolute()
    setup, work = (compile(path.read_text(), path, "exec") for path in paths)

    def run():
        start_ns = time.perf_counter_ns()
        exec(work, names)
        return time.perf_counter_ns() - start_ns

    exec(setup, names)
    print(_READY, flush=True)
    recordings = Path(input())
    untraced_ns = [run() for _ in range(WARM_UP_RUNS)][-1]
    traced_ns, kernels, operators = {"torch": _trace_torch, "jax": _trace_jax}[framework](
        run, recordings
    )
    times = {"untraced_ns": untraced_ns, "traced_ns": traced_ns}
    result = {"times": times, "kernels": kernels, "operators": operators}
    Path("result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    _main(sys.argv[1])
