"""Matching device work to the calls that launched it."""

from __future__ import annotations

import numpy as np

from nbprof.model.events import NONE, Events, Ints, Kind


def launch_rows(events: Events) -> Ints:
    """For device work, the row of the runtime call that launched it. NONE for all else."""
    # By correlation alone: "External id" and flow events are wrong or absent in many traces.
    calls = np.flatnonzero((events.kind == Kind.RUNTIME) & (events.correlation != NONE))
    work = np.flatnonzero(events.on_device)
    call = last_match(events.correlation[calls], events.correlation[work])
    launch = np.full(len(events), NONE)
    launch[work[call != NONE]] = calls[call[call != NONE]]
    return launch


def last_match(keys: Ints, wanted: Ints) -> Ints:
    """The index of the last key that equals each wanted value, or NONE."""
    if not len(keys):
        return np.full(len(wanted), NONE)
    order = np.argsort(keys, kind="stable")
    candidate = order[(np.searchsorted(keys[order], wanted, "right") - 1).clip(0)]
    return np.where(keys[candidate] == wanted, candidate, NONE)
