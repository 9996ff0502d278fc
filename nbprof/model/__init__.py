"""Plain, immutable data. Nothing here records, computes or draws."""
