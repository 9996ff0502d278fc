"""Running a measurement in a fresh process, and reporting it against its target."""

import json
import os
import platform
import resource
import subprocess
import sys
from pathlib import Path


def in_fresh_process(module, function, *arguments):
    """Call a function of a benchmark module there. It returns anything that JSON can hold."""
    code = f"import json, {module} as m; print(json.dumps(m.{function}(*{arguments!r})))"
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{done.stderr}{module}.{function} ended with status {done.returncode}.")
    return json.loads(done.stdout.splitlines()[-1])


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def peak_resident_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


class Scorecard:
    def __init__(self):
        self.missed = 0
        print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")

    def add(self, name, value, detail="", at_least=None, at_most=None):
        met = value >= at_least if at_most is None else value <= at_most
        target = f">= {at_least:.3g}" if at_most is None else f"<= {at_most:.3g}"
        self.missed += not met
        print(
            f"{'ok  ' if met else 'MISS'} {name}: {value:.3g} (target {target}) {detail}",
            flush=True,
        )

    def finish(self):
        sys.exit(bool(self.missed))
