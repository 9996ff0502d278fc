"""Computes figures and findings from a recording. `recording.Analysis` is the way in."""
