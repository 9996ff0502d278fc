"""Saving what a cell can change, and putting it back into the same objects."""
