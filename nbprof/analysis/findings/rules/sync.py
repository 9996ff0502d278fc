"""The host waits for the GPU again and again, and the GPU then waits for the host."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.core.names import aten, is_named, operators_named, written_operators
from nbprof.analysis.findings.cost import cost_to_host, costliest_name
from nbprof.analysis.findings.fixes import settings
from nbprof.analysis.findings.fixes.edits import Fix, not_blocking
from nbprof.analysis.findings.library_place import LibraryPlace, library_place
from nbprof.analysis.findings.program import Program
from nbprof.analysis.findings.rules.base import Rule, Wording
from nbprof.analysis.findings.rules.unsynchronised_timer import reads_a_clock
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.tables.attribution import line_identity
from nbprof.model.columns import NONE, Ints, Mask, lookup
from nbprof.model.intervals import Intervals
from nbprof.model.origin import SourceLine
from nbprof.model.roles import SYNCS, UPLOADS

_LEAST_SHARE = 0.05
_FEWEST_WAITS = 3
_MOST_WAITS_WRITTEN = 4
_READS_A_VALUE = aten("item is_nonzero _local_scalar_dense to _to_copy copy_")
_SIZED_BY_VALUES = aten(
    "nonzero nonzero_numpy argwhere where index index_put index_put_ masked_select bincount",
    "_unique _unique2 unique_dim unique_consecutive repeat_interleave",
)
# What a line's own text must hold for the wait to be the line's, not that of a library it calls.
_WRITTEN_READS = {
    r"\b(if|elif|while|assert)\b": (
        "Testing a tensor's value makes the host wait. Test it less often, such as every few "
        "iterations, or choose on the GPU with `torch.where`."
    ),
    r"""\.(cpu|tolist|numpy)\(|\.to\(["']cpu""": (
        "Keep the results on the GPU, and copy them to the host together after the loop."
    ),
    r"""\.item\(|\b(float|int|bool|print|str)\(|\bf["']""": (
        "Keep values on the GPU and read them less often: add them up as tensors, and call "
        "`.item()` after the loop. Printing a tensor waits too."
    ),
}
_WRITTEN_UPLOAD = re.compile(r"\.(to|cuda)\(|device=")
_RUNNING_SUM = r"[\w.\[\]'\"]+ \+= .*\.item\(\).*"
_UNSCALE = aten("_amp_foreach_non_finite_check_and_unscale_")
_UPDATE_SCALE = aten("_amp_update_scale_")
_WRITTEN_SYNC = re.compile(r"synchronize\(")


@dataclass(frozen=True)
class Sync(Rule):
    name = "sync"

    waits: int
    costliest_call: str
    is_explicit: bool
    """Whether that call is one of the runtime's syncs, made outside any operator."""
    is_upload: bool
    inside: LibraryPlace
    source: str | None
    """The costliest line's text, if it is known. It is "" if the line waits too often to be the
    one that asks to."""
    is_the_scalers: bool

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        # What counts is the idle time that follows. A long wait alone means only a busy GPU.
        trace, account, links = process.trace, process.account, process.links
        pieces = (account.wait != NONE) & ~np.isin(account.wait, process.host.waits_for_bulk_copies)
        pieces &= ~_is_for_a_timer(process, account.stack)
        cost, waits = cost_to_host(process, pieces), _count(process, account.wait[pieces])
        if not cost.reaches(_LEAST_SHARE) or waits < _FEWEST_WAITS:
            return None
        source = None
        if cost.line and (log := trace.line_log):
            pieces &= lookup(log.stacks.line, account.stack) == log.lines.index(cost.line)
            hits = sum(
                row.hits for row in process.lines if line_identity(row) == line_identity(cost.line)
            )
            is_often = _count(process, account.wait[pieces]) > _MOST_WAITS_WRITTEN * hits
            if trace.is_live:
                source = "" if is_often and " for " not in cost.line.source else cost.line.source
        wait, each_ns = account.wait[pieces], account.duration_ns[pieces]
        name = lookup(written_operators(links.operators), links.operator[wait])
        name = np.where(name == NONE, trace.events.name[wait], name)
        uploads = links.operator[trace.events.has(*UPLOADS)]
        is_upload = np.isin(links.operator[wait], uploads[uploads != NONE])
        call, _ = costliest_name(process, name, each_ns)
        is_explicit = is_named(trace, trace.events.name[trace.events.has(*SYNCS)], {call}).any()
        inside = library_place(
            process, Intervals(trace.events.start_ns[wait], trace.events.end_ns[wait]), each_ns
        )
        return cls(
            cost,
            waits,
            call,
            bool(is_explicit),
            bool(2 * each_ns[is_upload].sum() > each_ns.sum()),
            inside,
            source,
            bool(2 * each_ns[_is_the_scalers(process, wait)].sum() > each_ns.sum()),
        )

    def describe(self, program: Program) -> Wording:
        call = "`device_put`" if "DevicePut" in self.costliest_call else self.costliest_call
        call = "reading an array" if call.startswith("np.asarray") else call
        return Wording(
            "The host keeps stopping to wait for the GPU",
            f"It did so {self.waits:,} times, at the greatest cost in {call}. Each "
            f"wait empties the GPU's queue.{self.inside.place}",
            *self._advice(program),
            brief="waiting for new work after a sync",
            try_with="--fused" * (self.is_the_scalers and program.can_fuse_optimizer),
        )

    def _advice(self, program: Program) -> tuple[str, Fix]:
        source, call, here = self.source, self.costliest_call, program.code.at(self.cost.line)
        if self.is_the_scalers:
            return _about_the_scaler(program, self.cost.line)
        if call.startswith("np.asarray"):
            advice = (
                "`float()`, printing and NumPy each wait for an array. Read it every few steps."
            )
            return advice, ()
        if "DevicePut" in call:
            return "Put the data on the GPU once, before the loop, or a batch ahead.", ()
        if source is None or _WRITTEN_SYNC.search(source):
            if self.is_explicit:
                return "Wait only where the host needs a result, and less often.", ()
            return "Keep values on the GPU, and move them to or from the host less often.", ()
        if self.is_upload and _WRITTEN_UPLOAD.search(source):
            advice = "A copy to the GPU waits too. Copy once, before the loop, or without blocking."
            return advice, not_blocking(here)
        for pattern, advice in _WRITTEN_READS.items():
            if call in _READS_A_VALUE and re.search(pattern, source):
                is_sum = re.fullmatch(_RUNNING_SUM, here.text)
                return advice, here.with_text(_detached) if is_sum else ()
        is_written = "[" in source or call.removeprefix("aten::").strip("_0123456789") in source
        if call in _SIZED_BY_VALUES and is_written:
            return (
                "The size of this result depends on a tensor's values, which the host must wait "
                "for. Keep sizes fixed, as with `torch.where(mask, a, b)` in place of `a[mask]`.",
                (),
            )
        return (
            "The wait is inside what this line calls. Larger batches make each count for less."
            + self.inside.next_step,
            (),
        )


def _about_the_scaler(program: Program, line: SourceLine | None) -> tuple[str, Fix]:
    reason = "The `GradScaler` waits to learn whether the gradients overflowed."
    change = settings.faster_optimizer(program, line) if program.can_fuse_optimizer else None
    ways = [f"A fused optimizer needs no wait: {change.words}."] if change else []
    ways += ["bfloat16 needs no scaler."] * program.card.has_tf32
    return " ".join(
        [reason, *(ways or ["Larger batches make that count for less."])]
    ), change.fix if change else ()


def _detached(text: str) -> str:
    return text.replace(".item()", ".detach()")


def _is_the_scalers(process: ProcessAnalysis, wait: Ints) -> Mask:
    """Mark the waits that come after gradients are unscaled, and before their update."""
    events = process.events
    unscaled_ns = np.sort(events.start_ns[operators_named(process.trace, _UNSCALE)])
    ends = process.host.updating | operators_named(process.trace, _UPDATE_SCALE)
    ended_ns = np.sort(events.start_ns[ends])
    time_ns = events.start_ns[wait]
    latest = (lookup(each, np.searchsorted(each, time_ns) - 1) for each in (unscaled_ns, ended_ns))
    is_between: Mask = np.greater(*latest)
    return is_between


def _is_for_a_timer(process: ProcessAnalysis, stack: Ints) -> Mask:
    """Mark the stacks that synchronise just before a clock is read, as a correct timer must."""
    log = process.trace.line_log
    if log is None:
        return np.zeros(len(stack), bool)
    clocks = {(each.file, each.line) for each in log.lines if reads_a_clock(each)}
    times = [
        bool(_WRITTEN_SYNC.search(each.source))
        and not clocks.isdisjoint([(each.file, each.line), (each.file, each.line + 1)])
        for each in log.lines
    ]
    marked: Mask = np.array([*times, False])[lookup(log.stacks.line, stack)]
    return marked


def _count(process: ProcessAnalysis, wait: Ints) -> int:
    """Count the window's waits. A copy and the sync after it, in one operator, are one."""
    rows = np.unique(wait[process.in_window[wait]])
    operator = process.links.operator[rows]
    return int((operator == NONE).sum()) + len(np.unique(operator[operator != NONE]))
