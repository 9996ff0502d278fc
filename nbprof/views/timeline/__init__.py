"""The data behind the interactive timeline: built from an analysis, coarsened, and encoded."""
