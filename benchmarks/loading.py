"""Opening large traces, against HolisticTraceAnalysis and json.load: python -m benchmarks.loading

A real trace from NBPROF_TRACES is tiled to 1M and 10M events. The tiled files and the peer's
environment are made once, in NBPROF_CACHE. Times are CPU seconds and memory is the growth of the
peak, both counted after imports, in a fresh process each.
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median_low

from benchmarks.harness import Scorecard, in_fresh_process, peak_resident_mb, resident_mb

MODULE = "benchmarks.loading"
SOURCE = "v100-epoch-ns-timestamps.json.gz"
PEER = "HolisticTraceAnalysis==0.5.0"
REPEATS = 3


def measured(work):
    before_mb, started = resident_mb(), time.process_time()
    work()
    return time.process_time() - started, peak_resident_mb() - before_mb


def nbprof_imported():
    import nbprof.analysis.recording
    import nbprof.formats.opening.files

    return nbprof


def load_and_summarise(path):
    load = nbprof_imported().load
    return measured(lambda: load(path).to_dict())


def load_only(path):
    load = nbprof_imported().load
    return measured(lambda: load(path))


def json_load(path):
    with open(path, "rb") as file:
        return measured(lambda: json.load(file))


def peer_breakdown(folder):
    from hta.trace_analysis import TraceAnalysis

    return measured(lambda: TraceAnalysis(trace_dir=folder).get_temporal_breakdown(visualize=False))


def typical(function, path, repeats=REPEATS):
    return median_low(in_fresh_process(MODULE, function, str(path)) for _ in range(repeats))


def beside(long_run, path):
    """A long run averages over a shared machine's load, so ours are taken on both sides of it."""
    before, result = typical("load_and_summarise", path), long_run()
    return result, map(mean, zip(before, typical("load_and_summarise", path), strict=True))


def tiled(traces, cache, events, source=SOURCE):
    """Alone in its folder, which is what the peer opens."""
    path = cache / "tiled" / str(events) / "trace.json.gz"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = cache / "tiled" / "draft.json.gz"
        tool = traces.resolve().parent / "tools" / "tile_trace.py"
        subprocess.run([sys.executable, tool, traces / source, draft, str(events)], check=True)
        draft.rename(path)
    return path


def run_peer(cache, folder):
    """In an environment of its own, since it brings a hundred packages."""
    python = cache / "hta" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", cache / "hta"], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", PEER], check=True)
    code = f"import {MODULE} as m; print(*m.peer_breakdown({str(folder)!r}))"
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    output = subprocess.check_output([python, "-c", code], env=environment, text=True)
    return map(float, output.splitlines()[-1].split())


def against_peers(card, cache, path, scratch):
    (peer_seconds, peer_mb), (seconds, mb) = beside(lambda: run_peer(cache, path.parent), path)
    detail = f"{seconds:.2f} s against {peer_seconds:.1f} s"
    card.add("1M events, speed-up over HTA", peer_seconds / seconds, detail, at_least=15)
    detail = f"{mb:.0f} MB against {peer_mb:.0f} MB"
    card.add("1M events, share of HTA's memory", mb / peer_mb, detail, at_most=1 / 6)

    plain = scratch / "trace.json"
    with gzip.open(path) as source, plain.open("wb") as target:
        shutil.copyfileobj(source, target)
    ours, bare = typical("load_and_summarise", plain)[0], typical("json_load", plain, repeats=1)[0]
    detail = f"{ours:.2f} s against {bare:.2f} s, not gzipped"
    card.add("1M events, speed-up over json.load", bare / ours, detail, at_least=1)


def reopening(card, path, scratch):
    saved = scratch / "trace.nbprof"
    subprocess.run([sys.executable, "-m", "nbprof", "convert", path, saved], check=True)
    first, again = typical("load_only", path)[0], typical("load_only", saved)[0]
    detail = f"{again:.3f} s against {first:.2f} s"
    card.add(".nbprof, speed-up over .json.gz", first / again, detail, at_least=10)
    size, original = saved.stat().st_size, path.stat().st_size
    detail = f"{size / 1e6:.1f} MB against {original / 1e6:.1f} MB"
    card.add(".nbprof, share of the .json.gz's size", size / original, detail, at_most=0.6)


def scaling(card, small, large):
    (seconds, mb), (base, _) = beside(lambda: typical("load_and_summarise", large, 1), small)
    detail = f"{seconds:.1f} s against {base:.2f} s"
    card.add("10M events, growth in time", seconds / base, detail, at_most=12)
    card.add("10M events, memory in GB", mb / 1000, at_most=2)


def main():
    if not os.environ.get("NBPROF_TRACES"):
        sys.exit("set NBPROF_TRACES to the folder of recordings")
    traces = Path(os.environ["NBPROF_TRACES"])
    cache = Path(os.environ.get("NBPROF_CACHE", "~/.cache/nbprof")).expanduser()
    small, large = (tiled(traces, cache, events) for events in (1_000_000, 10_000_000))
    card = Scorecard()
    with tempfile.TemporaryDirectory() as scratch:
        reopening(card, small, Path(scratch))
        against_peers(card, cache, small, Path(scratch))
    scaling(card, small, large)
    card.finish()


if __name__ == "__main__":
    main()
