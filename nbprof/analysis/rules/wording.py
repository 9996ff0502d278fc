"""Phrases that several findings share."""

from nbprof.analysis.evidence import Evidence, Stake
from nbprof.units import percent

INFLATED = "Tracing itself inflates this."


def share_of_time(evidence: Evidence, stake: Stake) -> str:
    has_warmup = evidence.warmup_count > 0
    return f"{percent(stake.share, 1)} of the time{' after warm-up' * has_warmup}"
