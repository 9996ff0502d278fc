"""Reads and writes bytes safely, whatever their format."""
