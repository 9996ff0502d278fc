"""Parses the trace-event JSON that several profilers write."""
