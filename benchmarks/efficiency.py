"""What rates and replays add to loading and reporting: python -m benchmarks.efficiency

A real trace with shapes is tiled to 1M and 10M events. Both parts are timed in one process.
"""

import os
import sys
import time
from pathlib import Path

from benchmarks.harness import Scorecard, in_fresh_process
from benchmarks.loading import tiled

SOURCE = "rtx3060-compile-triton.json.gz"


def seconds(path):
    """Return the CPU time of loading and reporting, and the part that these features take."""
    import nbprof
    from nbprof.analysis import process
    from nbprof.analysis.efficiency.rows import WorkByRow
    from nbprof.analysis.findings.rules.low_efficiency import LowEfficiency
    from nbprof.views.report.profile import predictions
    from nbprof.views.timeline import origins

    added, depth = [0], [0]

    def time_calls(owner, name):
        function = getattr(owner, name)

        def timed(*args, **kwargs):
            depth[0] += 1
            started = time.process_time()
            result = function(*args, **kwargs)
            depth[0] -= 1
            added[0] += (time.process_time() - started) * (not depth[0])
            return result

        setattr(owner, name, timed)

    for name in ("modelled_work", "collective_calls", "find_dependencies"):
        time_calls(process, name)
    for name in ("by_operator", "by_module", "by_line"):
        time_calls(WorkByRow, name)
    time_calls(LowEfficiency, "measure")
    for name in ("_predicted", "prediction_in_words"):
        time_calls(predictions, name)
    time_calls(origins, "recorded_path")
    started = time.process_time()
    nbprof.load(path)._repr_html_()
    return time.process_time() - started, added[0]


def main():
    if not os.environ.get("NBPROF_TRACES"):
        sys.exit("set NBPROF_TRACES to the folder of recordings")
    traces = Path(os.environ["NBPROF_TRACES"])
    cache = Path(os.environ.get("NBPROF_CACHE", "~/.cache/nbprof")).expanduser()
    card, added = Scorecard(), []
    for events in (1_000_000, 10_000_000):
        path = tiled(traces, cache / "with-shapes", events, SOURCE)
        whole, part = in_fresh_process("benchmarks.efficiency", "seconds", str(path))
        added.append(part)
        detail = f"{part:.2f} s on {whole - part:.1f} s"
        card.add(f"{events:,} events, share added", part / (whole - part), detail, at_most=0.25)
    card.add("ten times the events, growth in that time", added[1] / added[0], at_most=12)
    card.finish()


if __name__ == "__main__":
    main()
