"""This process's place in a job, and the processes that it starts. No other rank is ever asked."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from nbprof.capture.backends.choice import Backends
from nbprof.launcher import rank_and_world_size
from nbprof.model.notes import Note
from nbprof.model.roles import Role
from nbprof.shell import current_shell

if TYPE_CHECKING:
    from nbprof.model.trace import Trace

_HOW_TO_PROFILE_RANKS = (
    'To profile ranks, wrap their work in nbprof.profile(save="run/"), and then open '
    'nbprof.load("run/").'
)


def with_rank(trace: Trace, backends: Backends, forks: int) -> Trace:
    """Add the process's rank to the trace, and a note if it started other processes."""
    places = (backend.place_in_job() for backend in backends)
    place = next(filter(None, places), None) or rank_and_world_size() or _place_in_ipyparallel()
    rank, world_size = place or (None, None)
    notes = trace.notes
    if any(backend.has_started_processes for backend in backends):
        text = "The code started processes, and what they did is not in this profile."
        notes += (Note("processes-started", f"{text} {_HOW_TO_PROFILE_RANKS}", warning=True),)
    elif forks and not trace.events.has(Role.START_WORKERS).any():
        text = f"The code forked ({forks:,}x). What child processes did is not in this profile."
        notes += (Note("forked", f"{text} {_HOW_TO_PROFILE_RANKS}"),)
    return dataclasses.replace(trace, rank=rank, world_size=world_size, notes=notes)


def _place_in_ipyparallel() -> tuple[int, None] | None:
    engine = getattr(getattr(current_shell(), "kernel", None), "engine_id", None)
    return (engine, None) if isinstance(engine, int) and engine >= 0 else None
