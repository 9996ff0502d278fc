"""What the report of several ranks says."""

from __future__ import annotations

from dataclasses import replace

from nbprof.analysis.job.summary import JobSummary, RankRow
from nbprof.analysis.summary import Summary
from nbprof.units import counted, duration, percent
from nbprof.views.findings import compiles_table, finding_views, steps_sentence
from nbprof.views.headline import cause_clause
from nbprof.views.memory import memory_sentences
from nbprof.views.overview import build_job_overview
from nbprof.views.rankings import ranking_tables
from nbprof.views.report import Report, source_tables
from nbprof.views.state import known
from nbprof.views.table import Row, Table

_MOST_RANKS = 16


def build_job_report(job: JobSummary) -> Report:
    source, more_source = source_tables(job, "Your code, summed over the ranks")
    shown = _telling_ranks(job)
    fullest = max(job.parts, key=lambda part: part.peak_bytes)
    compiles = compiles_table([each for part in job.parts for each in part.trace.compiles])
    is_whole = all(row.compute_ns is not None and row.status != "partial" for row in job.ranks)
    clear = (
        "No findings: no known fault repeats." if is_whole else "No findings in what was recorded."
    )
    return Report(
        headline=_headline(job),
        warnings=tuple(note.text for note in job.notes if note.warning),
        findings=finding_views(job),
        all_clear=None if job.diagnoses else clear,
        steps=steps_sentence(job),
        memory=tuple(f"Rank {fullest.trace.rank}: {text}" for text in memory_sentences(fullest)),
        ranks=_rank_table(job, shown),
        overview=build_job_overview([job.parts[index] for index in shown], job.traced),
        source=source,
        more_source=more_source,
        rankings=tuple(
            replace(table, title=f"{table.title}, all ranks")
            for table in (*ranking_tables(job), compiles)
            if table
        ),
        footnotes=tuple(note.text for note in job.notes if not note.warning),
    )


def _headline(job: JobSummary) -> str:
    span_ns = job.traced.total_ns or job.job.ranks[0].wall_ns
    opening = f"{counted(len(job.ranks), 'rank')} ran for {duration(span_ns)}."
    told = [diagnosis for diagnosis in job.diagnoses if diagnosis.brief]
    # A straggler comes first, because it distorts what is found on every other rank.
    if top := next((d for d in told if d.rule == "straggler"), told[0] if told else None):
        return f"{opening} {cause_clause(top)}"
    recorded = [row for row in job.ranks if row.compute_ns is not None]
    if not recorded:
        return f"{opening} Their work was not captured."
    whole_ns = sum(row.traced_ns for row in recorded)
    computing = percent(sum(row.compute_ns or 0 for row in recorded), whole_ns)
    exposed = percent(sum(row.comm_exposed_ns or 0 for row in recorded), whole_ns)
    return (
        f"{opening} They computed for {computing} of the time and only communicated for {exposed}."
    )


def _telling_ranks(job: JobSummary) -> list[int]:
    """All of a small job. Of a large one, those that waited least and most, and the straggler."""
    by_waiting = sorted(range(len(job.ranks)), key=lambda i: job.ranks[i].comm_exposed_ns or 0)
    extremes = {*by_waiting[: _MOST_RANKS // 2], *by_waiting[-_MOST_RANKS // 2 :]}
    return sorted(extremes if job.straggler is None else {*extremes, job.straggler})


def _rank_table(job: JobSummary, shown: list[int]) -> Table:
    rows = tuple(_rank_row(job.ranks[i], job.parts[i], i == job.straggler) for i in shown)
    hidden = len(job.ranks) - len(rows)
    columns = ("compute", "communication", "exposed", "traced")
    return Table(
        "Ranks", columns, rows, bool(job.devices), f"{hidden:,} more in .ranks" * bool(hidden)
    )


def _rank_row(row: RankRow, part: Summary, is_straggler: bool) -> Row:
    devices = ", ".join(f"GPU {d.index} {d.name or ''}".strip() for d in part.devices)
    times_ns = (row.compute_ns, row.comm_ns, row.comm_exposed_ns, row.traced_ns)
    return Row(
        label=f"Rank {row.rank}{' (straggler)' * is_straggler}  {devices}".strip(),
        figures=tuple(known(time_ns, duration) for time_ns in times_ns),
        share=(row.compute_ns or 0) / (row.traced_ns or 1),
        nested_share=(row.comm_exposed_ns or 0) / (row.traced_ns or 1),
    )
