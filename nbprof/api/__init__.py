"""The public Python interface."""

from nbprof.api.device_state import State, state
from nbprof.api.recording import last, profile
from nbprof.api.result import Profile, load
from nbprof.capture.marks import annotate, step

__all__ = ["Profile", "State", "annotate", "last", "load", "profile", "state", "step"]
