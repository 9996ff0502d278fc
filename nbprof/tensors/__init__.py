"""Finding who holds tensors, by the names that the user knows, without running their code."""
