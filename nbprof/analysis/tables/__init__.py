"""Computes the rows of a Profile's tables."""
