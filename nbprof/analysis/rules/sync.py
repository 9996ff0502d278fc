"""The host waits for the GPU again and again, and the GPU then waits for the host."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from nbprof.analysis.core.names import named, written_operators
from nbprof.analysis.cost import cost_to_host, costliest_name
from nbprof.analysis.process import ProcessAnalysis
from nbprof.analysis.program import Program
from nbprof.analysis.rules.base import Rule, Wording
from nbprof.model.columns import NONE, lookup
from nbprof.model.events import Kind

_LEAST_SHARE = 0.05
_FEWEST_WAITS = 3
_UPLOAD = re.compile("HtoD")
_READS_A_VALUE = re.compile(r"^aten::(item|is_nonzero|_local_scalar_dense|to|_to_copy|copy_)$")
_SIZED_BY_VALUES = re.compile(
    r"nonzero|index|masked_select|unique|repeat_interleave|where|bincount"
)
# What a line's own text must hold for the wait to be the line's, not that of a library it calls.
_WRITTEN_READ = re.compile(
    r"""\.(item|cpu|tolist|numpy)\(|\.to\(["']cpu|\b(float|int|bool|print|str)\(|\b(if|elif|while|assert)\b|\bf["']"""
)
_WRITTEN_UPLOAD = re.compile(r"\.(to|cuda)\(|device=")
_WRITTEN_SYNC = re.compile(r"synchronize\(")


@dataclass(frozen=True)
class Sync(Rule):
    name = "sync"

    waits: int
    costliest_call: str
    is_upload: bool
    source: str | None
    """The text of the costliest line, if the recording has it."""

    @classmethod
    def measure(cls, process: ProcessAnalysis) -> Self | None:
        # What counts is the idle time that follows. A long wait alone means only a busy GPU.
        trace, account, links = process.trace, process.account, process.links
        pieces = (account.wait != NONE) & ~np.isin(account.wait, process.host.waits_for_bulk_copies)
        wait, cost = account.wait[pieces], cost_to_host(process, pieces)
        waits = int(process.in_window[np.unique(wait)].sum())
        if not cost.reaches(_LEAST_SHARE) or waits < _FEWEST_WAITS:
            return None
        name = lookup(written_operators(trace, links.operators), links.operator[wait])
        name = np.where(name == NONE, trace.events.name[wait], name)
        each_ns = account.duration_ns[pieces]
        uploads = links.operator[named(trace, Kind.MEMCPY, _UPLOAD)]
        is_upload = np.isin(links.operator[wait], uploads[uploads != NONE])
        call, _ = costliest_name(process, name, each_ns)
        source = cost.line.source if cost.line and trace.is_live else None
        return cls(cost, waits, call, bool(2 * each_ns[is_upload].sum() > each_ns.sum()), source)

    def describe(self, program: Program) -> Wording:
        return Wording(
            f"The host stopped to wait for the GPU {self.waits:,} times, most of all in "
            f"{self.costliest_call}. Each wait empties the GPU's queue, which left it idle for "
            f"{self.cost.share_in_words}.",
            *self._advice(),
        )

    def _advice(self) -> tuple[str, str]:
        source, call = self.source, self.costliest_call
        if source is None or _WRITTEN_SYNC.search(source):
            if "Synchronize" in call:
                return (
                    "Wait only where the host needs a result, and less often.",
                    "Try waiting less often",
                )
            return (
                "Keep values on the GPU, and move them to or from the host less often.",
                "Try reading results less often",
            )
        if self.is_upload and _WRITTEN_UPLOAD.search(source):
            return (
                "A copy to the GPU waits too. Copy the tensor once, before the loop, or pass "
                "non_blocking=True.",
                "Try non_blocking=True",
            )
        if _READS_A_VALUE.match(call) and _WRITTEN_READ.search(source):
            return (
                "Keep values on the GPU and read them less often: add them up as tensors, and call "
                ".item() after the loop. print(), .cpu() and `if tensor:` wait too.",
                "Try reading results less often",
            )
        is_written = "[" in source or call.removeprefix("aten::").strip("_0123456789") in source
        if _SIZED_BY_VALUES.search(call) and call != "aten::is_nonzero" and is_written:
            return (
                "The size of this result depends on a tensor's values, which the host must wait "
                "for. Keep sizes fixed, as with torch.where(mask, a, b) in place of a[mask].",
                "Try keeping sizes fixed",
            )
        return (
            "The wait is inside what this line calls. Record with --stack to see which function "
            "makes it, and look for an option that avoids it. Larger batches make each wait count "
            "for less.",
            "",
        )
