"""What a recording does to the whole process: its signals, its forks and its threads."""
