"""The code reads a clock while the GPU is still working on what it means to time."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.findings.cost import Cost, top_line
from nbprof.analysis.findings.fixes.edits import Edit, Fix
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Tier, Wording
from nbprof.analysis.process import ProcessAnalysis
from nbprof.model.columns import NONE
from nbprof.model.origin import SourceLine
from nbprof.units import duration

_LEAST_ERROR = 0.2
_LEAST_ERROR_NS = 1_000_000
_CLOCK = re.compile(
    r"\b(time|perf_counter|monotonic|default_timer|timer)(_ns)?\(\)|datetime\.now\(\)"
)
_DEADLINE = re.compile(r"^\s*(while|if|elif)\b|\bend\s*=.*\+")


@dataclass(frozen=True)
class UnsynchronisedTimer(Rule):
    name, tier = "unsynchronised-timer", Tier.MISTAKE
    is_about_time = False

    measured_ns: int
    missed_ns: int

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        log, events, host = process.trace.line_log, process.events, process.host
        work = np.flatnonzero(events.on_device & (host.time_ns != NONE))
        if not (log and process.trace.is_live and len(work)):
            return None
        runs = log.runs.take(host.main_runs)
        is_reading = np.array([reads_a_clock(line) for line in log.lines], bool)
        runs = runs.take(is_reading[log.stacks.line[runs.stack]] & runs.is_hit)
        work = work[np.argsort(host.time_ns[work], kind="stable")]
        done_ns = np.append(0, np.maximum.accumulate(events.end_ns[work]))
        # A line that both waits and reads the clock gets the benefit of the doubt.
        launched = np.searchsorted(host.time_ns[work], runs.start_ns)
        behind_ns = (done_ns[launched] - runs.end_ns).clip(0)
        # Work that was queued at the start is timed in place of that which is queued at the end.
        is_timed = np.diff(launched) > 0
        missed_ns, measured_ns = np.diff(behind_ns)[is_timed], np.diff(runs.end_ns)[is_timed]
        line = top_line(process, runs.stack[1:][is_timed], missed_ns)
        if line is None:
            return None
        is_its = log.stacks.line[runs.stack[1:][is_timed]] == log.lines.index(line)
        missed, measured = int(missed_ns[is_its].sum()), int(measured_ns[is_its].sum())
        is_wrong = missed >= max(_LEAST_ERROR * measured, _LEAST_ERROR_NS)
        return cls(Cost(line=line), measured, missed) if is_wrong else None

    def describe(self, program: Program) -> Wording:
        statement, fix = program.code.at(self.cost.line).statement, Fix()
        wait = "`block_until_ready()` on the result" if program.framework == "JAX" else ""
        if statement and program.framework == "PyTorch":
            fix = (Edit(statement.file, statement.line, "torch.cuda.synchronize()"),)
        return Wording(
            "A timer stops before the GPU has finished",
            f"It measured {duration(self.measured_ns)}, and missed {duration(self.missed_ns)} of "
            "work that was still queued.",
            f"Call {wait or '`torch.cuda.synchronize()`'} before reading the clock, or use "
            "`%%gputimeit`.",
            program.code.importing(fix),
        )


def reads_a_clock(line: SourceLine) -> bool:
    code = line.source.partition("#")[0]
    return bool(_CLOCK.search(code) and not _DEADLINE.search(code))
