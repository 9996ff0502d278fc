"""The PyTorch back end. It uses the `torch` that the user has imported, and imports none."""
