"""Reads and writes .nbprof files."""
