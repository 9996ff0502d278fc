"""Making one Profile of several ranks'."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from nbprof.api.result import Profile
from nbprof.errors import OptionError
from nbprof.model.notes import Note


def merge(profiles: Iterable[Profile | BaseException | None]) -> Profile:
    """One Profile of a job. Profiles that do not know their ranks are numbered in order.

    None or an exception, as from an engine that died, stands for a rank that has no profile.
    """
    from nbprof.analysis.job.clocks import aligned
    from nbprof.model.job import Job

    if not isinstance(profiles, Iterable) or isinstance(profiles, str):
        raise OptionError(f"merge takes a list of Profiles, not a {type(profiles).__name__}")
    traces, notes = {}, []
    for position, profile in enumerate(profiles):
        if profile is None or isinstance(profile, BaseException):
            notes.append(Note(f"Item {position}, for rank {position}, held no profile.", True))
            continue
        if not isinstance(profile, Profile):
            raise OptionError(f"only Profiles can be merged, not a {type(profile).__name__}")
        for trace in profile._traces:
            rank = position if trace.rank is None else trace.rank
            if rank in traces:
                raise OptionError(f"two profiles are both rank {rank}, so they are not of one run")
            traces[rank] = dataclasses.replace(trace, rank=rank)
    if not traces:
        raise OptionError("there are no profiles to merge")
    if len(sizes := {trace.world_size for trace in traces.values()} - {None}) > 1:
        raise OptionError(f"the profiles are from jobs of different sizes: {sizes}")
    return Profile(aligned(Job(tuple(traces[rank] for rank in sorted(traces)), (), tuple(notes))))
