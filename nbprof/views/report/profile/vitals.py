"""The one line of figures under the headline."""

from __future__ import annotations

from collections.abc import Iterator

from nbprof.analysis.recording import Analysis
from nbprof.units import counted, duration, rounded, size
from nbprof.views.report.profile.memory import rows_shown


def vitals(analysis: Analysis) -> str:
    parts = [*_pace(analysis), *_peak(analysis), *_devices(analysis)]
    return " · ".join(parts)


def _pace(analysis: Analysis) -> Iterator[str]:
    time, rates = analysis.breakdown, analysis.throughput
    if time is None:
        return
    if pace := analysis.inference:
        yield f"first token in {duration(pace.first_token_ns)}"
    if steps := analysis.steady_steps:
        unit = "token" if pace and (rates.batch_size or 1) == 1 else "step"
        yield f"{duration(round(time.window_ns / steps))} a {unit}"
    else:
        yield duration(time.window_ns)
    each = " on each rank" * analysis.is_job
    if rates.tokens_per_second:
        yield f"{rounded(rates.tokens_per_second)} tokens/s{each}"
    elif rates.samples_per_second:
        yield f"{rounded(rates.samples_per_second)} samples/s{each}"
    if analysis.truncated and analysis.steps:
        yield f"only {counted(len(analysis.steps), 'step')} traced"


def _peak(analysis: Analysis) -> Iterator[str]:
    process = analysis.fullest
    row = max(rows_shown(process), key=lambda each: each.peak_allocated_bytes or 0, default=None)
    # A file's peak is only that of the tensors that were made while it was recorded.
    if row and row.peak_allocated_bytes and process.trace.is_live:
        index = row.device.partition(":")[2]
        total = process.trace.devices.info_of(int(index)).memory_bytes if index else None
        yield f"peak {size(row.peak_allocated_bytes)}" + (f" of {size(total)}" if total else "")


def _devices(analysis: Analysis) -> Iterator[str]:
    names = [each.name for each in analysis.devices if each.name]
    if len(set(names)) == 1:
        yield f"{len(names)} \N{MULTIPLICATION SIGN} {names[0]}" if names[1:] else names[0]
