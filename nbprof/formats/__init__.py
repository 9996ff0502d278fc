"""Reads and writes traces. Each format has a folder, and `opening` chooses among them."""
