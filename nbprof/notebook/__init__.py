"""The IPython magics and cell hooks."""
