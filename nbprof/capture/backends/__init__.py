"""A back end for each framework that can be traced. `base.py` says what one must provide."""
