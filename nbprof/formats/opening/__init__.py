"""Opens a path: finds the files that it names, and the reader for each."""
