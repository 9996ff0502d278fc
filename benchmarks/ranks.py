"""Opening a large job: python -m benchmarks.ranks

Each rank is the same real NCCL trace from NBPROF_TRACES, tiled to 100k events.
"""

import gzip
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import Scorecard, in_fresh_process, peak_resident_mb

SOURCE = "rtx4090-llama-two-ranks/rank-0.json.gz"
FEW, MANY = 8, 64


def write_ranks(tiled, folder, count):
    folder.mkdir()
    text = re.sub(rb'"world_size":\s*\d+', b'"world_size": %d' % count, tiled.read_bytes())
    for rank in range(count):
        own = re.sub(rb'"rank":\s*0', b'"rank": %d' % rank, text, count=1)
        (folder / f"{rank}.json.gz").write_bytes(gzip.compress(own, 1))


def open_job(folder):
    """CPU seconds for the figures and then for the output, its size, and the process's peak."""
    import nbprof.analysis.recording
    import nbprof.formats.opening.files

    started = time.process_time()
    job = nbprof.load(folder)
    assert len(job.to_dict()["ranks"]) == len(os.listdir(folder))
    loaded = time.process_time()
    output_mb = len(job._repr_html_().encode()) / 1e6
    return loaded - started, time.process_time() - loaded, output_mb, peak_resident_mb()


def main():
    if not os.environ.get("NBPROF_TRACES"):
        sys.exit("set NBPROF_TRACES to the folder of recordings")
    traces, card, results = Path(os.environ["NBPROF_TRACES"]).resolve(), Scorecard(), {}
    with tempfile.TemporaryDirectory() as scratch:
        tiled, tiler = Path(scratch, "tiled.json"), traces.parent / "tools/tile_trace.py"
        subprocess.run([sys.executable, tiler, traces / SOURCE, tiled, "100000"], check=True)
        for count in (FEW, MANY):
            write_ranks(tiled, folder := Path(scratch, str(count)), count)
            results[count] = in_fresh_process("benchmarks.ranks", "open_job", str(folder))
    seconds, output_seconds, output_mb, peak_mb = results[MANY]
    growth = (seconds / MANY) / (results[FEW][0] / FEW)
    detail = f"{seconds:.1f} s against {results[FEW][0]:.1f} s"
    card.add(f"time for each rank, {MANY} ranks / {FEW}", growth, detail, at_most=1.25)
    card.add(f"{MANY} ranks, memory in GB", peak_mb / 1000, at_most=2)
    card.add(f"{MANY} ranks, output MB", output_mb, f"made in {output_seconds:.1f} s", at_most=0.5)
    card.finish()


if __name__ == "__main__":
    main()
