"""`%%gputry`: running the first steps of a cell with each fix, and undoing all that they do."""
