"""Reads the state of the CUDA driver and the devices, without changing it."""
