"""Draws reports as text and as HTML."""
