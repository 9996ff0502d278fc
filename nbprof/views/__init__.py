"""Turning analysed traces into text, HTML and tables."""
