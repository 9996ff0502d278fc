"""Running the user's code again and again, because they asked for it, to measure it."""
