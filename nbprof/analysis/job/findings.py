"""The ranks' findings as the job's: one for each rule, from the rank with the most at stake."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from nbprof.analysis.evidence import Diagnosis
from nbprof.analysis.job.straggler import Straggler
from nbprof.analysis.rules import exposed_communication
from nbprof.analysis.summary import Summary
from nbprof.units import named_ranks


def job_diagnoses(ranks: Sequence[Summary], straggler: Straggler | None) -> list[Diagnosis]:
    by_rule: dict[str, dict[int, Diagnosis]] = defaultdict(dict)
    for index, rank in enumerate(ranks):
        for diagnosis in rank.diagnoses:
            if not (straggler and _is_explained(diagnosis, index, straggler)):
                by_rule[diagnosis.rule][rank.trace.rank or 0] = diagnosis
    diagnoses = [straggler.diagnosis] if straggler else []
    diagnoses += map(_worst, by_rule.values())
    return sorted(diagnoses, key=lambda diagnosis: -diagnosis.stake.total_ns)


def _is_explained(diagnosis: Diagnosis, index: int, straggler: Straggler) -> bool:
    """Whether the straggler's finding already says all that this one would."""
    stake = straggler.diagnosis.stake
    if index == straggler.index:
        return diagnosis.rule == "python-bound" and diagnosis.stake.line == stake.line
    rest = diagnosis.stake.share - stake.share
    return diagnosis.rule == exposed_communication.RULE and rest < exposed_communication.LEAST_SHARE


def _worst(by_rank: dict[int, Diagnosis]) -> Diagnosis:
    rank = max(by_rank, key=lambda rank: by_rank[rank].stake.total_ns)
    others = [other for other in by_rank if other != rank]
    also = f" The same is found on {named_ranks(others)}." * bool(others)
    return replace(by_rank[rank], message=f"Rank {rank}: {by_rank[rank].message}{also}")
