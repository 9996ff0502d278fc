"""Writes trace-event JSON for Perfetto."""
