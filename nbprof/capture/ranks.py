"""This process's place in a job, and the processes that it starts. No other rank is ever asked."""

from __future__ import annotations

import dataclasses
import os
import sys
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING

from nbprof.capture.hooks.listener import Watch
from nbprof.capture.jax.private import backends_are_started
from nbprof.capture.pytorch import private
from nbprof.capture.user_code import current_shell
from nbprof.model.notes import Note

if TYPE_CHECKING:
    from nbprof.model.trace import Trace

_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_HOW_TO_PROFILE_RANKS = (
    'To profile ranks, wrap their work in nbprof.profile(save="run/"), and then open '
    'nbprof.load("run/").'
)


class RankWatch:
    """Looks whenever a process group is joined, because the code may leave it before the end."""

    def __init__(self) -> None:
        self.forks = 0
        self._has_launched = False
        self._place = _place_in_group()

    def by_function(self) -> dict[tuple[str, str], Watch]:
        return {
            private.JOIN_JOB: Watch(leave=self._after_joining),
            private.SPAWN: Watch(enter=self._before_launching),
        }

    def added_to(self, trace: Trace) -> Trace:
        rank, world_size = _place_in_group() or self._place or _place_by_launcher() or (None, None)
        return dataclasses.replace(
            trace, rank=rank, world_size=world_size, notes=(*trace.notes, *self._notes())
        )

    def _after_joining(self, _frame: FrameType) -> None:
        self._place = _place_in_group() or self._place

    def _before_launching(self, _frame: FrameType) -> None:
        self._has_launched = True

    def _notes(self) -> list[Note]:
        if self._has_launched:
            text = "The code started processes, and what they did is not in this profile."
        elif self.forks:
            text = (
                f"The code forked ({self.forks:,}x). What child processes did, DataLoader workers "
                "included, is not in this profile."
            )
        else:
            return []
        return [Note(f"{text} {_HOW_TO_PROFILE_RANKS}", warning=self._has_launched)]


def _place_in_group() -> tuple[int, int] | None:
    with suppress(AttributeError, KeyError):
        distributed = sys.modules["torch.distributed"]
        if distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
    jax = sys.modules.get("jax")
    if jax and backends_are_started() and jax.process_count() > 1:
        return jax.process_index(), jax.process_count()
    return None


def _place_by_launcher() -> tuple[int, int | None] | None:
    for names in _VARIABLES:
        rank, world_size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal() and world_size.isdecimal() and int(world_size) > 1:
            return int(rank), int(world_size)
    engine = getattr(getattr(current_shell(), "kernel", None), "engine_id", None)  # ipyparallel's.
    return (engine, None) if isinstance(engine, int) and engine >= 0 else None
