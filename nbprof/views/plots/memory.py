"""Allocated memory over time, by who allocated it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from plotly.graph_objects import Figure
from plotly.subplots import make_subplots

from nbprof.analysis.memory.history import MemoryHistory, gpus_or_host
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.recording import Analysis
from nbprof.model.columns import Ints, lookup, sum_by
from nbprof.source.kernel_names import LONGEST
from nbprof.units import elided, size
from nbprof.views.plots.style import (
    BYTES_PER_MIB,
    NS_PER_MS,
    as_text,
    empty_figure,
    rank_prefix,
    styled,
)
from nbprof.views.report.palette import SERIES_COLOURS

_STRETCHES = 400
_GREYS = {"from before the trace": "#c4c4c4", "the rest": "#8a8a8a"}


def memory_figure(analysis: Analysis) -> Figure:
    process = analysis.fullest
    title = f"{rank_prefix(process, analysis)}allocated memory".capitalize()
    histories = gpus_or_host(process.memory_histories)
    if not histories:
        return empty_figure(title, "No allocations were recorded. Profile with --memory.")
    figure = make_subplots(len(histories), shared_xaxes=True)
    colours: dict[str, str] = {}
    for panel, history in enumerate(histories, 1):
        shown = _shown_events(history)
        time_ms = history.time_ns[shown] / NS_PER_MS
        for name, live_bytes in _layers(process, history):
            if is_new := name not in colours:
                colours[name] = _GREYS.get(name, SERIES_COLOURS[len(colours) % len(SERIES_COLOURS)])
            figure.add_scatter(
                x=time_ms,
                y=(live_bytes[shown] / BYTES_PER_MIB).astype(np.float32),
                name=as_text(elided(name, LONGEST)),
                legendgroup=name,
                showlegend=is_new,
                stackgroup=history.label,
                line={"shape": "hv", "width": 0.5, "color": colours[name]},
                row=panel,
                col=1,
            )
        peak_bytes = int(history.allocated_bytes[history.peak])
        peak = {"x": history.time_ns[history.peak] / NS_PER_MS, "y": peak_bytes / BYTES_PER_MIB}
        figure.add_annotation(text=f"peak {size(peak_bytes)}", row=panel, col=1, **peak)
        figure.update_yaxes(title=f"{history.label}, MiB", row=panel)
    figure.update_xaxes(title="ms", row=len(histories))
    return styled(figure, title, 120 + 20 * len(colours) + 240 * len(histories))


def _shown_events(history: MemoryHistory) -> Ints:
    """Thin the events to the highest, the lowest and the last of each short stretch of time.

    A value is drawn until the next one, so without the last, freed memory would look held.
    """
    time_ns, total = history.time_ns, history.allocated_bytes
    events = np.arange(len(time_ns))
    if len(events) <= 3 * _STRETCHES:
        return events
    starts = np.searchsorted(time_ns, np.linspace(time_ns[0], time_ns[-1], _STRETCHES + 1)[1:-1])
    stretches = (each for each in np.split(events, starts) if len(each))
    kept = [(at[total[at].argmax()], at[total[at].argmin()], at[-1]) for at in stretches]
    return np.unique(kept)


def _layers(process: ProcessAnalysis, history: MemoryHistory) -> Iterator[tuple[str, Ints]]:
    """Yield the chart's layers from the bottom up. They add up to the allocator's total."""
    owner, names = _owners(process, history)
    at_peak = sum_by(owner, history.size_bytes * history.live_after(history.peak), len(names))
    largest = np.argsort(-at_peak, kind="stable")[: min(5, np.count_nonzero(at_peak))]
    traced = history.live_bytes(history.size_bytes > 0)
    older = history.allocated_bytes - traced
    if older.any():
        yield "from before the trace" if traced.any() else "allocated", older
    for index in largest:
        yield names[index], history.live_bytes(owner == index)
    if (rest := history.live_bytes(~np.isin(owner, largest))).any():
        yield "the rest", rest


def _owners(process: ProcessAnalysis, history: MemoryHistory) -> tuple[Ints, Sequence[str]]:
    log = process.trace.line_log
    if log is None:
        return history.operator, process.trace.strings
    names = [f"{line.file}:{line.line} {line.source.strip()}" for line in log.lines]
    return lookup(log.stacks.line, history.stack), names
