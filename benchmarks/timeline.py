"""How fast the timeline paints and zooms in Chromium: python -m benchmarks.timeline

It tiles a recording from NBPROF_TRACES to each size. Chromium draws in software here.
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import nbprof
from benchmarks.harness import Scorecard
from nbprof.views.render.interactive import render_output
from nbprof.views.render.page import render_page
from nbprof.views.timeline.build import build_timeline
from nbprof.views.timeline.codec import encode
from tests.support.browser import chromium, new_page

RECORDING = "rtx3060-compile-triton.json.gz"
REPEATS = 5

# From the data's arrival, as text in the page, until the frame that shows it is on the screen.
FIRST_PAINT = """async ([tag, content]) => {
    document.querySelector(tag).remove();
    const output = document.createElement(tag);
    output.innerHTML = content;
    const start = performance.now();
    document.body.append(output);
    await output.view;
    for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""

# The script time of each frame, from the whole trace down to a millisecond and back, by the keys.
# The flame graph is open.
ZOOM_FRAMES = """async (tag) => {
    const view = await document.querySelector(tag).view;
    const plot = view.node.shadowRoot.querySelector(".plot");
    const frame = async (key) => {
        let paintStart;
        requestAnimationFrame(() => (paintStart = performance.now()));
        const start = performance.now();
        plot.dispatchEvent(new KeyboardEvent("keydown", { key, composed: true }));
        const inputMs = performance.now() - start;
        await new Promise(requestAnimationFrame);
        return inputMs + performance.now() - paintStart;
    };
    view.scene.showsFlame || view.scene.toggleFlame();
    const times = [];
    while (view.scene.viewport.spanNs > 1e6) times.push(await frame("w"));
    for (let left = times.length; left--; ) times.push(await frame("s"));
    return times;
}"""

# The script time of the flame graph: for the host and the GPU, adding up nine tenths of the trace,
# then zooming to each of the widest frames and back.
FLAME_FRAMES = """async (tag) => {
    const { node, scene } = await document.querySelector(tag).view;
    const timed = async (action) => {
        await new Promise(requestAnimationFrame);
        const start = performance.now();
        action();
        return performance.now() - start;
    };
    const [counts, zooms] = [[], []];
    const frames = () => node.shadowRoot.querySelectorAll(".bars button");
    scene.select([0.05 * scene.timeline.wallNs, 0.95 * scene.timeline.wallNs]);
    for (const measure of node.shadowRoot.querySelectorAll(".flame [aria-pressed]")) {
        counts.push(await timed(() => measure.click()));
        for (const index of [1, 0, 2, 0]) zooms.push(await timed(() => frames()[index].click()));
    }
    scene.clear();
    return [...zooms, Math.max(...counts)];
}"""

PLOTLY = """async (figure) => {
    const timed = async (action) => {
        const start = performance.now();
        await action();
        return performance.now() - start;
    };
    const first = await timed(() => Plotly.newPlot("plot", figure));
    const [from, to] = plot.layout.xaxis.range;
    const frames = [];
    for (let step = 1; step <= 7; step++) {
        const half = (to - from) / 2 / 1.5 ** step;
        const range = [(from + to) / 2 - half, (from + to) / 2 + half];
        frames.push(await timed(() => Plotly.relayout("plot", { "xaxis.range": range })));
    }
    return [first, frames];
}"""


def tiled(slices, folder):
    """Enough copies of the recording, cut to about this many slices."""
    traces = Path(os.environ["NBPROF_TRACES"])
    source, path = traces / RECORDING, folder / "tiled.json"
    copies = -(-slices // len(build_timeline(nbprof.load(source)._analysis)))
    per_copy = len(json.loads(gzip.decompress(source.read_bytes()))["traceEvents"])
    events = round((copies - 0.5) * per_copy)  # It rounds up to whole copies.
    tiler = traces.parent / "tools/tile_trace.py"
    subprocess.run(
        [sys.executable, tiler, source, path, str(events)], check=True, capture_output=True
    )
    profile = nbprof.load(path)
    lanes = build_timeline(profile._analysis).lanes
    starts_ns = np.sort(np.concatenate([row.start_ns for lane in lanes for row in lane.rows]))
    return profile.between(0, int(starts_ns[:slices][-1]) + 1)


def measure(browser, profile, folder):
    """The first paint, each zoom frame and the flame graph's frames, in milliseconds."""
    html = render_page(profile._analysis)
    path = folder / "page.html"
    path.write_text(html, encoding="utf-8")
    page = new_page(browser, [])
    page.goto(path.as_uri())
    tag = page.evaluate("document.body.firstElementChild.localName")
    content = html[html.index(">", html.index(f"<{tag}")) + 1 : html.index(f"</{tag}>")]
    paint_ms = median(page.evaluate(FIRST_PAINT, [tag, content]) for _ in range(REPEATS))
    sweeps = [page.evaluate(ZOOM_FRAMES, tag) for _ in range(REPEATS)]
    flames = [page.evaluate(FLAME_FRAMES, tag) for _ in range(REPEATS)]
    page.close()
    return paint_ms, *([median(t) for t in zip(*runs, strict=True)] for runs in (sweeps, flames))


def measure_plotly(browser, profile):
    """The same slices as one bar each, which is how a timeline is usually drawn with plotly."""
    from plotly.graph_objects import Bar, Figure
    from plotly.offline import get_plotlyjs

    events = profile.events
    lane = events.kind + events.thread.fillna(events.stream)
    bars = Bar(base=events.start_ns, x=events.duration_ns, y=lane, orientation="h")
    page = new_page(browser, [])
    page.set_content('<div id="plot"></div>')
    page.add_script_tag(content=get_plotlyjs())
    paint_ms, frames_ms = page.evaluate(PLOTLY, json.loads(Figure(bars).to_json()))
    page.close()
    return paint_ms, median(frames_ms)


def main():
    if not os.environ.get("NBPROF_TRACES"):
        sys.exit("Set NBPROF_TRACES to the folder of recordings.")
    card, frames = Scorecard(), {}
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        for size in (10_000, 1_000_000):
            profile = tiled(size, Path(folder))
            summary, report = profile._analysis, profile._report
            start = time.perf_counter()
            output = render_output(summary, report).encode()
            output_s = time.perf_counter() - start
            timeline = build_timeline(summary)
            name, full_mb = f"{len(timeline):,} slices", len(encode(timeline)) / 1e6
            detail = f"made in {output_s:.2f} s; full detail is {full_mb:.2f} MB"
            card.add(f"{name}, output MB", len(output) / 1e6, detail, at_most=0.5)

            paint_ms, frames[size], (*zooms_ms, count_ms) = measure(browser, profile, Path(folder))
            card.add(f"{name}, first paint ms", paint_ms, at_most=2000)
            detail = f"median {median(frames[size]):.2f} ms"
            card.add(f"{name}, slowest zoom frame ms", max(frames[size]), detail, at_most=16)
            detail = f"adding up a selection takes {count_ms:.1f} ms"
            card.add(f"{name}, slowest flame graph zoom ms", max(zooms_ms), detail, at_most=16)
            if size == 10_000:
                paint_ms, frame_ms = measure_plotly(browser, profile)
                print(f"     plotly bars: first paint {paint_ms:,.0f} ms, zoom {frame_ms:,.0f} ms")
    small, large = frames.values()
    for name, figure in (("median", median), ("slowest", max)):
        card.add(f"{name} zoom frame, large / small", figure(large) / figure(small), at_most=2)
    card.finish()


if __name__ == "__main__":
    main()
