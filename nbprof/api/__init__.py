"""The public Python interface."""

from nbprof.api.comparison import Comparison, compare
from nbprof.api.device_state import State, state
from nbprof.api.holders import Memory, memory
from nbprof.api.profiler import last, profile
from nbprof.api.result import Profile, load, merge
from nbprof.api.timings import Timings, timeit
from nbprof.api.trials import Trials
from nbprof.api.what_if import WhatIf
from nbprof.capture.marks import annotate, signpost, step

__all__ = [
    "Comparison",
    "Memory",
    "Profile",
    "State",
    "Timings",
    "Trials",
    "WhatIf",
    "annotate",
    "compare",
    "last",
    "load",
    "memory",
    "merge",
    "profile",
    "signpost",
    "state",
    "step",
    "timeit",
]
