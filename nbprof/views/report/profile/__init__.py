"""The report of a profile. `build.py` puts its parts in order."""
