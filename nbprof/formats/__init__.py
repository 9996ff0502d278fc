"""Reads and writes traces. Each format has a folder, and `detection.py` chooses among them."""
