"""Replaying a recording's dependencies, to find its critical path or to try a change."""
