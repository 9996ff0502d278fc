"""Keeping a trial from the files, the network and the output of the notebook."""
