"""Reads the traces of PyTorch's profilers."""
