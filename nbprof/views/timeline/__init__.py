"""The data behind the interactive timeline: built from a summary, coarsened, and encoded."""
