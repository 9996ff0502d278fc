"""Labelling events by their names. Every pattern over an event's name belongs here."""
