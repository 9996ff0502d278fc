"""Reads the traces of JAX and TensorFlow."""
