"""Several ranks as one: their clocks, their tables, and who waits for whom."""
