"""Reads this process's tensors, allocator and out-of-memory errors, and finds who holds memory.

Nothing here records, and none of the user's code is run.
"""
