"""Reads this process's tensors, allocator and out-of-memory errors, and finds who holds memory."""
