"""Collectives run with no computing to hide them."""

import numpy as np

from nbprof.analysis.evidence import Diagnosis, Evidence
from nbprof.analysis.rules.wording import share_of_time
from nbprof.analysis.trees import lookup
from nbprof.units import counted, percent

RULE = "exposed-communication"
LEAST_SHARE = 0.10


def check(evidence: Evidence) -> Diagnosis | None:
    events, communication = evidence.trace.events, evidence.communication
    rows, exposed = communication.rows, communication.exposed
    if not evidence.knows_idle_time or not len(exposed):
        return None
    latest = lookup(rows, np.searchsorted(events.start_ns[rows], exposed.start_ns, "right") - 1)
    stake = evidence.stake(exposed.start_ns, exposed.end_ns, evidence.links.stack[latest])
    if not stake.reaches(LEAST_SHARE):
        return None
    hidden = percent(communication.busy.total_ns - exposed.total_ns, communication.busy.total_ns)
    return Diagnosis(
        RULE,
        stake,
        f"Nothing but communication ran for {share_of_time(evidence, stake)}: computing hid "
        f"{hidden} of {counted(len(rows), 'collective')}. This includes waiting for other ranks.",
        "Compute more for each exchange (larger batches, or accumulation under no_sync()), send "
        "less (16-bit gradients), or overlap the two with async_op=True or smaller buckets.",
        brief="communication that nothing hides",
        hint="compute more for each exchange",
        is_device_work=bool(events.on_device[rows].any()),
    )
