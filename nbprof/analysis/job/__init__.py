"""Matches the collectives of a job's ranks, and aligns their clocks by them."""
