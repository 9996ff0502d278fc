"""The JAX back end. It uses the `jax` that the user has imported, and imports none."""
