"""The back end for TensorFlow."""
