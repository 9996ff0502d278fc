"""Reports which variables, outputs and tracebacks hold memory now."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nbprof.api.display import Displayable
from nbprof.errors import fault_warned
from nbprof.model.holders import Holder, Inventory, Release
from nbprof.model.plain import plain
from nbprof.model.scrubbing import scrubbed

if TYPE_CHECKING:
    from nbprof.model.trace import Trace
    from nbprof.views.report.blocks import Report


class Memory(Displayable):
    """The holders of memory at one moment. Display or print it for the report."""

    def __init__(self, inventory: Inventory, released: Release | None = None) -> None:
        self._inventory, self._released = scrubbed(inventory), released

    @property
    def holders(self) -> tuple[Holder, ...]:
        """The holders, largest first. Each storage is counted once."""
        return self._inventory.holders

    def to_dict(self) -> dict[str, Any]:
        """Return all the figures as plain data that `json.dumps` accepts."""
        figures: dict[str, Any] = plain(replace(self._inventory, segments=()))
        del figures["segments"], figures["graph_keepers"]
        return figures

    def _make_report(self) -> Report:
        from nbprof.views.report.memory import memory_report

        return memory_report(self._inventory, self._released)

    def __repr__(self) -> str:
        return f"<nbprof.Memory: {len(self.holders)} holders>"


def memory(cpu: bool = False) -> Memory:
    """Find what holds GPU tensors, and with `cpu` host tensors too. It frees and keeps nothing."""
    from nbprof.tensors.inventory import take_inventory

    return Memory(take_inventory(cpu))


def memory_after_release(cpu: bool) -> Memory:
    from nbprof.tensors.inventory import release, take_inventory

    released = release(cpu)
    return Memory(take_inventory(cpu), released)


def memory_at_failure(error: BaseException | None) -> Memory | None:
    """Find what holds memory after an out-of-memory error. Return None for any other error."""
    from nbprof.tensors.out_of_memory import failed_allocation

    if (failure := failed_allocation(error)) is None:
        return None
    from nbprof.tensors.inventory import inventory_at_failure

    return Memory(inventory_at_failure(failure, error))


def with_holder_of_leak(trace: Trace) -> Trace:
    """If memory grew with every step, name what holds it."""
    from nbprof.analysis.memory.leak import holder_of, is_still_held
    from nbprof.analysis.time.trends import memory_growth
    from nbprof.tensors.allocator import read_allocator

    run = trace.run
    if run and (growth := memory_growth(run.rows)) and growth.is_a_leak:
        with fault_warned("find what holds the memory"):
            now = (read_allocator() or {}).get(run.device or 0)
            if now and is_still_held(growth, now.allocated_bytes):
                holder = holder_of(growth, memory().holders, f"cuda:{run.device}")
                return replace(trace, run=replace(run, holder=holder))
    return trace
