"""Finds the problems: what each costs, and what this program can do about it."""
