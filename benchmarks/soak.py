"""2,000 profiled cells in one kernel, with errors and interrupts: python -m benchmarks.soak"""

import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import Scorecard
from tests.support.kernel import TIMEOUT_SECONDS, Kernel

CELLS = 2000
SETUP = """
import gc, logging, os, signal, sys, threading, time, psutil, torch
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters())
def train(steps):
    for _ in range(steps):
        model(torch.ones(8, 64)).sum().backward()
        optimizer.step()
train(1)
lock = threading.Lock()
def locked(count):
    for i in range(count):
        with lock:
            a = i
def threaded(steps):
    worker = threading.Thread(target=lambda: [torch.ones(8) + 1 for _ in range(50 * steps)])
    worker.start()
    train(steps)
    worker.join()
display({"text/plain": "x" * 500_000}, raw=True)  # ZeroMQ starts a thread for large messages.

def resident_mb():
    getattr(get_ipython().history_manager, "outputs", {}).clear()  # IPython 9 keeps every display.
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6

def traces_of_us():
    shell, process, monitoring = get_ipython(), psutil.Process(), getattr(sys, "monitoring", None)
    logger = logging.getLogger("torch._utils_internal")
    magics = shell.magics_manager.magics
    return {
        "threads": sorted(thread.name for thread in threading.enumerate()),
        "lock held": lock.locked(),
        "processes": len(process.children()),
        "open files": process.num_fds(),
        "hooks": repr([sys.gettrace(), sys.getprofile(), gc.callbacks]),
        "logger": repr([logger.filters, logger.level]),
        "monitoring": monitoring and [monitoring.get_tool(tool) for tool in range(6)],
        "signals": repr([signal.getsignal(signal.SIGURG), signal.getsignal(signal.SIGTERM)]),
        "cell hooks": {event: len(hooks) for event, hooks in shell.events.callbacks.items()},
        "transformers": len(shell.input_transformers_cleanup),
        "magics": [name for name in (*magics["line"], *magics["cell"]) if "gpu" in name],
        "profiler": torch.autograd._profiler_enabled(),
        "imports": sum("nbprof" in repr(each) for each in sys.meta_path),
        "optimizer hooks": len(sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks),
        "guard": repr(torch.autograd.profiler._enable_profiler),
    }
"""
OPTIONS = ("--shapes", "--no-lines", "--stack", "--skip 1", "--steps 5", "--limit 3")
WORK = ("train({})", "train({})", "threaded({})", "locked({}000)")
OTHER_CELLS = (
    "%%gputimeit --seconds 0.05\nmodel(torch.ones(8, 64))\n# vs\ntorch.ones(8, 64).sum()",
    "%%gputry --fused --steps 3 --rounds 3\ntrain(20)",
    "%%gpuprofile --watch-only\ntrain(30)",
    "%%gpuprofile --steps 3 --stop\ntrain(30)",
    "%gpumemory --cpu",
)


def random_cell(chance):
    if chance.random() < 0.15:
        return chance.choice(OTHER_CELLS)
    options = [chance.choice(("", "p")), chance.choice(("", "", "--memory", "--threads"))]
    options += [option for option in OPTIONS if chance.random() < 0.15]
    body = chance.choice(WORK).format(chance.randint(5, 40))
    return f"%%gpuprofile {' '.join(options)}\n{body}" + (
        "\n1 / 0" if chance.random() < 0.2 else ""
    )


def run_cell(kernel, code, interrupt_after):
    """Returns whether a report came. An interrupt can cost a reply, but never the idle message."""
    request, has_report = kernel.client.execute(code, stop_on_error=False), False
    if interrupt_after is not None:
        time.sleep(interrupt_after)
        kernel.manager.interrupt_kernel()
    while True:
        message = kernel.client.get_iopub_msg(timeout=TIMEOUT_SECONDS)
        if message["parent_header"].get("msg_id") == request:
            has_report |= message["msg_type"] == "display_data"
            if message["content"].get("execution_state") == "idle":
                return has_report


def main():
    card, chance, resident_mb, unreported = Scorecard(), random.Random(0), [], 0
    with tempfile.TemporaryDirectory() as folder, Kernel(folder, TMPDIR=folder) as kernel:
        kernel.run(SETUP)
        before, files = kernel.value("traces_of_us()"), set(Path(folder).iterdir())
        kernel.run("%load_ext nbprof")
        for count in range(CELLS):
            interrupt_after = chance.uniform(0, 0.15) if chance.random() < 0.4 else None
            code = random_cell(chance)
            unreported += not run_cell(kernel, code, interrupt_after) and interrupt_after is None
            if count % 10 == 0:
                resident_mb.append(kernel.value("resident_mb()"))
            if count % 100 == 0:
                print(f"{count} cells: {resident_mb[-1]:.0f} MB", file=sys.stderr, flush=True)
        kernel.run("%unload_ext nbprof")
        after, new_files = kernel.value("traces_of_us()"), set(Path(folder).iterdir()) - files
    early, late = median(resident_mb[10:20]), median(resident_mb[-10:])
    strays = [
        *(f"{key}: {before[key]} -> {after[key]}" for key in before if after[key] != before[key]),
        *new_files,
    ]
    card.add(
        "memory, last 100 cells / second 100",
        late / early,
        f"{late:.0f} MB, {early:.0f} MB",
        at_most=1.05,
    )
    card.add("uninterrupted cells with no report", unreported, at_most=0)
    card.add("things left after %unload_ext", len(strays), " ".join(map(str, strays)), at_most=0)
    card.finish()


if __name__ == "__main__":
    main()
