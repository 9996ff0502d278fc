"""`%%gputimeit`: timing candidates against each other."""
