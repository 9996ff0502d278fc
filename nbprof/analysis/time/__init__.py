"""Divides the time into steps, phases and causes."""
