"""Decides what the report says, whatever it is drawn with."""
