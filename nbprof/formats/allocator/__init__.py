"""The snapshots of PyTorch's CUDA allocator."""
